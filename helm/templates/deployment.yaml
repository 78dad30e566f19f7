{{- if .Values.pipelines }}
{{- $hasWebhooks := include "counterfoil.hasWebhooks" . }}
{{- $hasConsole := include "counterfoil.hasConsole" . }}
{{- $files := include "counterfoil.pipelineFiles" . }}
{{- /* Annotations may have 256 KiB in all. */}}
{{- $carriesFiles := lt (len $files) 200000 }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "counterfoil.metadata" (dict "root" . "component" "consumer") | nindent 2 }}
spec:
  {{- /* An autoscaler leaves a Deployment alone that has been scaled to 0. */}}
  {{- if not (or (kindIs "invalid" .Values.replicas) (and (.Values.autoscaling).enabled .Values.replicas)) }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # A pod whose pipeline does not fit the database never gets ready, so the old ones stay.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  # Lets the group settle between two rebalances.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "counterfoil.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "counterfoil.selector" . | nindent 8 }}
        {{- include "counterfoil.podLabels" (dict "root" .) | nindent 8 }}
      annotations:
        checksum/pipelines: {{ sha256sum $files | quote }}
        {{- if $carriesFiles }}
        # A pod that replaces an old one during a failed upgrade must get the old files, and the ConfigMap has the new.
        {{- range $name, $pipeline := .Values.pipelines }}
        counterfoil/{{ $name }}.yaml: {{ include "counterfoil.pipelineText" $pipeline }}
        {{- end }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- $pod := dict "root" . "configMap" ($carriesFiles | ternary "" (include "counterfoil.name" .)) "serviceAccount" (include "counterfoil.serviceAccount" .) }}
      {{- include "counterfoil.pod" $pod | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml .Values.topologySpreadConstraints | nindent 8 }}
      {{- else if .Values.spreadOver }}
      topologySpreadConstraints:
        {{- range .Values.spreadOver }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "counterfoil.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: counterfoil
          args:
            - run
            {{- range $name, $_ := .Values.pipelines }}
            - /etc/counterfoil/pipelines/{{ $name }}.yaml
            {{- end }}
            - --listen={{ .Values.ports.address }}:{{ int .Values.ports.metrics }}
            {{- if $hasWebhooks }}
            - --webhook-listen={{ .Values.ports.address }}:{{ int .Values.ports.webhooks }}
            {{- end }}
            {{- if $hasConsole }}
            - --console-listen={{ .Values.ports.address }}:{{ include "counterfoil.consolePort" . }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: {{ int .Values.ports.metrics }} }
            {{- if $hasWebhooks }}
            - { name: webhooks, containerPort: {{ int .Values.ports.webhooks }} }
            {{- end }}
            {{- if $hasConsole }}
            - { name: console, containerPort: {{ include "counterfoil.consolePort" . }} }
            {{- end }}
          {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
          {{ $probe }}Probe:
            httpGet: { path: {{ $path }}, port: metrics }
            {{- with get $.Values.probes $probe }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          {{- if $hasWebhooks }}
          # Requests keep coming until every proxy has heard that the pod is going.
          lifecycle:
            preStop: { sleep: { seconds: 5 } }
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "counterfoil.container" (dict "root" .) | nindent 10 }}
{{- end }}
