{{- $replicas := .Values.replicas }}
{{- if and .Values.pipelines .Values.podDisruptionBudget.enabled (or (.Values.autoscaling).enabled (kindIs "invalid" $replicas) (gt (int $replicas) 1)) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "consumer") | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  # Replicas that wait for their database must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "counterfoil.selector" . | nindent 6 }}
{{- end }}
