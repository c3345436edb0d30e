apiVersion: v1
kind: Service
metadata:
  name: coordinator
spec:
  selector:
    app.kubernetes.io/component: coordinator
  # With a full disk it is not ready, but still serves bundles and collects.
  publishNotReadyAddresses: true
  ports:
    - {name: farm, port: 7070, targetPort: farm}
    - {name: http, port: 9090, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coordinator
spec:
  # A store has one owner.
  replicas: 1
  serviceName: coordinator
  selector:
    matchLabels:
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: coordinator
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: kiln
          args:
            - coordinator
            - --store=/var/lib/kiln/store
            - --listen=tcp://0.0.0.0:7070
            - --http=0.0.0.0:9090
          ports:
            - {name: farm, containerPort: 7070}
            - {name: http, containerPort: 9090}
          # After a crash, a large store takes a while to open.
          startupProbe:
            httpGet: {path: /metrics, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            timeoutSeconds: 5
          # /health fails on a full or damaged store, and an admin must still reach the farm then.
          readinessProbe:
            httpGet: {path: /metrics, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: store, mountPath: /var/lib/kiln}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
