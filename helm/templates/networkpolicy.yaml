{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "consumer") | nindent 2 }}
spec:
  # The jobs and the test need the same ways out as the replicas.
  podSelector:
    matchLabels: {{- include "counterfoil.releaseLabels" . | nindent 6 }}
  {{- include "counterfoil.waysOut" . | nindent 2 }}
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
{{- end }}
