{{- if and .Values.pipelines (.Values.autoscaling).enabled }}
{{- $settings := .Values.autoscaling }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "consumer") | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "counterfoil.name" . }} }
  minReplicas: {{ int ($settings.minReplicas | default 2) }}
  maxReplicas: {{ int ($settings.maxReplicas | default 8) }}
  # Lag would not do: it also rises when Postgres is the limit, or a pipeline is paused.
  metrics:
    - type: ContainerResource
      containerResource:
        name: cpu
        container: counterfoil
        target: { type: AverageValue, averageValue: {{ $settings.cpu | default "500m" | quote }} }
  # Each change is a rebalance.
  behavior:
    scaleUp: { stabilizationWindowSeconds: 60, policies: [{ type: Percent, value: 100, periodSeconds: 120 }] }
    scaleDown: { stabilizationWindowSeconds: 600, policies: [{ type: Pods, value: 1, periodSeconds: 120 }] }
{{- end }}
