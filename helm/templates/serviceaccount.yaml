{{- if .Values.serviceAccount.create }}
{{- $metadata := include "counterfoil.metadata" (dict "root" . "component" "consumer") | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- set $metadata "name" (include "counterfoil.serviceAccount" .) | toYaml | nindent 2 }}
  {{- with merge dict (.Values.serviceAccount.annotations | default dict) (include "counterfoil.identity" (dict "root" .) | fromYaml) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
