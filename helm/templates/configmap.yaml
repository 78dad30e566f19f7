{{- if .Values.pipelines }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "consumer") | nindent 2 }}
data: {{- include "counterfoil.pipelineFiles" . | nindent 2 }}
{{ end }}
