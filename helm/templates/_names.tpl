{{/* Short enough for the longest suffix to fit in 63 characters. */}}
{{- define "counterfoil.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "counterfoil.releaseLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Leaves out the pods of the migration and the test. */}}
{{- define "counterfoil.selector" -}}
{{ include "counterfoil.releaseLabels" . }}
app.kubernetes.io/component: consumer
{{- end -}}

{{/* The name, namespace and labels of an object. Takes root, component, and optionally suffix and labels. */}}
{{- define "counterfoil.metadata" -}}
name: {{ include "counterfoil.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "counterfoil.releaseLabels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .component }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}

{{- define "counterfoil.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "counterfoil.name" .) "default") -}}
{{- end -}}
