# A broker and its gateway on PostgreSQL. docs/reference/remote.md has the steps.
# A test gives it to an API server and runs each container's command under its account. No node has ever run it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: countersign
data:
  broker.toml: |
    database = "file:secrets/database"

    [gateway]
    account = 61008
    url = "https://countersign.example"

    [stripe]
    key = "file:secrets/stripe-key"
  # The first start adopts this. After an edit, restart the pod and run 'countersign-broker policy apply' in it.
  policy.toml: |
    version = 1

    [subject.support]
    purpose = "remediation"
    oidc = { issuer = "https://kubernetes.default.svc.cluster.local", keys = "secrets/cluster-keys", audience = "countersign", subject = "system:serviceaccount:shop:agent" }

    [approver.lead]
    methods = ["passkey"]

    [[grant]]
    id = "refunds"
    subject = "support"
    purpose = "remediation"
    action = "stripe.refund"
    resource = "ch_*"
    currency = "USD"
    approve_above = "25.00"
    per_day = "500.00"
    approvers = ["lead"]
---
apiVersion: v1
kind: Service
metadata:
  name: countersign
spec:
  selector: {app: countersign}
  ports:
    - {name: http, port: 80, targetPort: 8470} # Put your TLS ingress in front of it.
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: countersign
spec:
  serviceName: countersign
  replicas: 1
  selector:
    matchLabels: {app: countersign}
  template:
    metadata:
      labels: {app: countersign}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The broker refuses files that the gateway's account could read or change, and Kubernetes makes volumes wider than that.
        - name: prepare
          image: countersign
          command:
            - sh
            - -ec
            - |
              chmod 755 /etc/countersign /run/countersign /var/lib
              install -m 644 /given/config/* /etc/countersign
              install -d -m 700 -o 61001 -g 61001 /etc/countersign/secrets /var/lib/countersign
              install -m 600 -o 61001 -g 61001 /given/secrets/* /etc/countersign/secrets
              chown 61001:61001 /run/countersign
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
          volumeMounts:
            - {name: given-config, mountPath: /given/config}
            - {name: given-secrets, mountPath: /given/secrets}
            - {name: config, mountPath: /etc/countersign}
            - {name: public, mountPath: /run/countersign}
            - {name: state, mountPath: /var/lib}
      containers:
        - name: broker
          image: countersign
          command: [countersign-broker, serve]
          securityContext:
            runAsUser: 61001
            runAsGroup: 61001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/countersign, readOnly: true}
            - {name: public, mountPath: /run/countersign}
            - {name: state, mountPath: /var/lib}
        - name: gateway
          image: countersign
          command: [countersign-gateway, --listen, ":8470"]
          ports:
            - {containerPort: 8470}
          readinessProbe:
            httpGet: {path: /healthz, port: 8470}
          securityContext:
            runAsUser: 61008
            runAsGroup: 61008
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: public, mountPath: /run/countersign, readOnly: true}
      volumes:
        - {name: given-config, configMap: {name: countersign}}
        - {name: given-secrets, secret: {secretName: countersign}}
        - {name: config, emptyDir: {medium: Memory}}
        - {name: public, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state} # the signing key, the vault and the latch
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
