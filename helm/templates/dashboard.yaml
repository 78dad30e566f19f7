{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "metrics" "suffix" "-dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  counterfoil.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
