{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- if and (gt (int $server.replicas) 1) (not $server.postgresSecret) }}
{{- fail "SQLite serves one server; for more server.replicas, set server.postgresSecret" }}
{{- end }}
{{- if .Values.external.address }}
{{- fail "external.address is for a server elsewhere; set server.enabled=false too" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuinv.metadata" (list . "server") | nindent 2 }}
spec:
  selector:
    {{- include "gpuinv.selector" (list . "server") | nindent 4 }}
  ports:
    - {name: https, port: 7470}
{{- if not $server.postgresSecret }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "gpuinv.metadata" (list . "server") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $server.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $server.storage.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuinv.metadata" (list . "server") | nindent 2 }}
spec:
  replicas: {{ $server.replicas }}
  # No store is upgraded under an older server. Agents spool meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "gpuinv.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuinv.selector" (list . "server") | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: server
    spec:
      serviceAccountName: {{ .Release.Name }}-tokens
      # Only the container `tokens` gets it.
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $server.nodeSelector }}
      tolerations:
        {{- include "gpuinv.tolerations" $server | nindent 8 }}
      securityContext:
        fsGroup: 7470
        # Otherwise each start would make the files that hold secrets readable by the group.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: server
          image: {{ quote .Values.image }}
          command: [gpuinv-server]
          securityContext:
            {{- include "gpuinv.restricted" . | nindent 12 }}
          env: &env
            - {name: GPUINV_DATA_DIR, value: /var/lib/gpuinv}
            - {name: GPUINV_SAN, value: {{ .Release.Name }}-server.{{ .Release.Namespace }}.svc}
            - {name: GPUINV_LOG_FORMAT, value: json}
            # For the other container, and for `kubectl exec … gpuinv`.
            - {name: GPUINV_TOKEN_FILE, value: /var/lib/gpuinv/admin.token}
            {{- with $server.postgresSecret }}
            - name: GPUINV_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            # A pod's volume goes with it, and each new pod must not make another admin token.
            - name: KEPT_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $.Release.Name }}-tokens, key: admin, optional: true}
            {{- end }}
            {{- range $server.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 7470}
          readinessProbe:
            exec: {command: [gpuinv-server, ready]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $server.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuinv}
            - {name: tmp, mountPath: /tmp}
        # Only a running server can make the tokens that the other pods wait for.
        - name: tokens
          image: {{ quote .Values.image }}
          command:
            - sh
            - -uc
            - |
              trap exit TERM
              umask 077
              test -s "$GPUINV_TOKEN_FILE" || test -z "${KEPT_ADMIN_TOKEN:-}" || echo "$KEPT_ADMIN_TOKEN" >"$GPUINV_TOKEN_FILE"
              until gpuinv-server ready &&
                { test -s "$GPUINV_TOKEN_FILE" || gpuinv-server admin-token >"$GPUINV_TOKEN_FILE"; } &&
                gpuinv-kube tokens {{ .Release.Name }}-tokens{{ if .Values.agent.rejoin }} --rejoin{{ end }}{{ if $server.postgresSecret }} --admin{{ end }}
              do sleep 2; done
              while :; do sleep 5; done
          securityContext:
            {{- include "gpuinv.restricted" . | nindent 12 }}
          env: *env
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/gpuinv}
            - {name: tmp, mountPath: /tmp}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - name: data
          {{- if $server.postgresSecret }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Release.Name }}-server}
          {{- end }}
        - name: tmp
          emptyDir: {}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items:
                    - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
{{- end }}
