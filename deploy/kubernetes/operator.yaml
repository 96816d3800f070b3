apiVersion: v1
kind: Namespace
metadata:
  name: weft-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: weft-operator, namespace: weft-system}
spec:
  # There is no leader election, so one runs at a time. Bookings stay in force while it is down.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: weft-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weft-operator}
    spec:
      serviceAccountName: weft-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: tls
          secret: {secretName: weft-tls, optional: true}
      containers:
        - name: operator
          image: weft
          command: [weft, kubernetes, operator, "--health-address=:8081"]
          ports:
            - {name: health, containerPort: 8081}
          # It fails once a loop has made no progress for five minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 5
          envFrom:
            # Holds WEFT_ADDRESS and WEFT_TOKEN, and any WEFT_TLS_ variables.
            - secretRef: {name: weft}
          volumeMounts:
            - {name: tls, mountPath: /etc/weft/tls, readOnly: true}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
