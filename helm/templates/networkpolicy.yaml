{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "consumer") | nindent 2 }}
spec:
  # The migration and the test need the same ways out as the replicas.
  podSelector:
    matchLabels: {{- include "counterfoil.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- $rules := list }}
  {{- with $policy.metricsFrom }}
    {{- $rules = append $rules (dict "ports" (list (dict "port" "metrics")) "from" .) }}
  {{- end }}
  {{- if include "counterfoil.hasWebhooks" . }}
    {{- $rules = append $rules (dict "ports" (list (dict "port" "webhooks")) "from" $policy.webhooksFrom) }}
  {{- end }}
  {{- if and (include "counterfoil.hasConsole" .) $policy.consoleFrom }}
    {{- $rules = append $rules (dict "ports" (list (dict "port" "console")) "from" $policy.consoleFrom) }}
  {{- end }}
  ingress: {{- toYaml $rules | nindent 4 }}
  {{- with $policy.egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
