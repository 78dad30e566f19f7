{{/*
What the replicas, the migration and the test share. Each takes root, and optionally `own`: a database, env and
secretMounts that replace the replicas'.
*/}}

{{- define "counterfoil.secretMounts" -}}
{{- merge dict (.own | default dict | dig "secretMounts" dict) .root.Values.secretMounts | toYaml -}}
{{- end -}}

{{/* A later variable replaces an earlier one in its place, since server-side apply refuses a name twice. */}}
{{- define "counterfoil.env" -}}
{{- $values := .root.Values -}}
{{- $all := list (dict "name" "COUNTERFOIL_LOG_LEVEL" "value" $values.logLevel) -}}
{{- $all = append $all (dict "name" "TOKIO_WORKER_THREADS" "value" (int $values.threads | toString)) -}}
{{- with $values.tracing.endpoint }}{{ $all = append $all (dict "name" "OTEL_EXPORTER_OTLP_ENDPOINT" "value" .) }}{{ end -}}
{{- range list $values .own | compact -}}
  {{- if .database.existingSecret -}}
    {{- $secret := dict "secretKeyRef" (dict "name" .database.existingSecret "key" .database.key) -}}
    {{- $all = append $all (dict "name" "DATABASE_URL" "valueFrom" $secret) -}}
  {{- end -}}
  {{- $all = concat $all (.env | default list) -}}
{{- end -}}
{{- $last := dict }}{{ $names := list }}{{ $env := list -}}
{{- range $all }}{{ $_ := set $last .name . }}{{ $names = append $names .name }}{{ end -}}
{{- range uniq $names }}{{ $env = append $env (get $last .) }}{{ end -}}
{{- toYaml $env -}}
{{- end -}}

{{- define "counterfoil.container" -}}
{{- $values := .root.Values -}}
{{- $version := $values.image.digest | empty | ternary (printf ":%s" ($values.image.tag | default .root.Chart.AppVersion)) (printf "@%s" $values.image.digest) -}}
image: {{ print $values.image.repository $version | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
env: {{- include "counterfoil.env" . | nindent 2 }}
{{- with $values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
securityContext: {{- toYaml $values.securityContext | nindent 2 }}
# So that `kubectl describe` shows why a pipeline was refused.
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - { name: pipelines, mountPath: /etc/counterfoil/pipelines, readOnly: true }
  {{- range $name, $_ := include "counterfoil.secretMounts" . | fromYaml }}
  - { name: secret-{{ $name }}, mountPath: /etc/counterfoil/secrets/{{ $name }}, readOnly: true }
  {{- end }}
  {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}

{{/* A container that runs one command on one pipeline. Also takes command and pipeline. */}}
{{- define "counterfoil.task" -}}
name: {{ .command }}-{{ .pipeline }}
args: [{{ .command }}, /etc/counterfoil/pipelines/{{ .pipeline }}.yaml]
resources:
  requests: { cpu: 50m, memory: 64Mi }
  limits: { memory: 128Mi }
{{ include "counterfoil.container" . }}
{{- end -}}

{{/* Also takes serviceAccount, and a configMap unless the pod has the pipelines in its annotations. */}}
{{- define "counterfoil.pod" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ .serviceAccount | quote }}
automountServiceAccountToken: false
# A Service named kafka would otherwise set KAFKA_PORT, which a pipeline may mean otherwise.
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- $first := list }}
{{- range $values.sidecars }}{{ $first = append $first (merge (dict "restartPolicy" "Always") .) }}{{ end }}
{{- with concat $first ($values.initContainers | default list) }}
initContainers:
  {{- range . }}
  - {{ merge (deepCopy .) (hasKey . "securityContext" | ternary dict (dict "securityContext" $values.securityContext)) | toYaml | nindent 4 | trim }}
  {{- end }}
{{- end }}
# The mode 288 is 0440.
volumes:
  {{- if .configMap }}
  - { name: pipelines, configMap: { name: {{ .configMap }} } }
  {{- else }}
  - name: pipelines
    downwardAPI:
      items:
        {{- range $name, $_ := $values.pipelines }}
        - { path: {{ $name }}.yaml, fieldRef: { fieldPath: "metadata.annotations['counterfoil/{{ $name }}.yaml']" } }
        {{- end }}
  {{- end }}
  {{- range $name, $secret := include "counterfoil.secretMounts" . | fromYaml }}
  - { name: secret-{{ $name }}, secret: { secretName: {{ $secret | quote }}, defaultMode: 288 } }
  {{- end }}
  {{- with $values.extraVolumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}

{{/* The part of a NetworkPolicy that is the same for every pod. */}}
{{- define "counterfoil.waysOut" -}}
policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
{{- with .Values.networkPolicy.egress }}
egress:
  - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}
