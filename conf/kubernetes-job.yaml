# A backfill in 8 shards, as an Indexed Job for Kubernetes 1.33 or later. See docs/scaling.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: cassandra-cdc-backfill
spec:
  completionMode: Indexed
  # The number of shards. It must equal the number after the slash in --shard.
  completions: 8
  parallelism: 8
  # A shard that keeps failing does not stop the others.
  backoffLimitPerIndex: 4
  podFailurePolicy:
    rules:
      # An eviction is not the shard's fault.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # 1: done, with errors. 2: a wrong command line.
      - action: FailIndex
        onExitCodes:
          containerName: backfill
          operator: In
          values: [1, 2]
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10000
      containers:
        - name: backfill
          # Build it from the Dockerfile, and push it to your registry.
          image: registry.example.com/cassandra-cdc:latest
          command: [cassandra-cdc, backfill]
          args:
            - --shard=$(JOB_COMPLETION_INDEX)/8
            - --export-host=cassandra
            - --keyspace=ks1
            - --table=table1
            - --pulsar-url=pulsar://pulsar-broker:6650
            - --pulsar-admin-url=http://pulsar-broker:8080
            - --data-dir=/work/data
          envFrom:
            # Keys such as CASSANDRA_CDC_EXPORT_PASSWORD and CASSANDRA_CDC_PULSAR_AUTH_PARAMS.
            - secretRef:
                name: cassandra-cdc
                optional: true
          resources:
            requests:
              cpu: "2"
              memory: 1Gi
          volumeMounts:
            - name: work
              mountPath: /work
      volumes:
        # ReadWriteMany, so that a shard's next pod resumes on any node.
        - name: work
          persistentVolumeClaim:
            claimName: cassandra-cdc
