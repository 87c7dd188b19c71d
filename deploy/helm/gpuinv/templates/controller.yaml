{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuinv.metadata" (list . "controller") | nindent 2 }}
spec:
  # Two at once could together pass the limit on taints.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "gpuinv.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuinv.selector" (list . "controller") | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-controller
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $controller.nodeSelector }}
      tolerations:
        {{- include "gpuinv.tolerations" $controller | nindent 8 }}
      containers:
        - name: controller
          image: {{ quote .Values.image }}
          command: [gpuinv-kube]
          args:
            - {{ printf "--max-tainted=%v" $controller.maxTainted | quote }}
            {{- if $controller.taint }}
            - --taint
            {{- end }}
            {{- if $controller.dryRun }}
            - --dry-run
            {{- end }}
          securityContext:
            {{- include "gpuinv.restricted" . | nindent 12 }}
          env:
            - {name: GPUINV_SERVER, value: {{ include "gpuinv.address" . | quote }}}
            - {name: GPUINV_TOKEN_FILE, value: /secrets/token}
            - {name: GPUINV_LOG_FORMAT, value: json}
          resources: {{ toJson $controller.resources }}
          volumeMounts:
            - {name: token, mountPath: /secrets, readOnly: true}
      volumes:
        - {{- include "gpuinv.tokenVolume" (list . "scheduler") | nindent 10 }}
{{- end }}
