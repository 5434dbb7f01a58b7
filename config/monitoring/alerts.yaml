# Alert rules for Prometheus. The scrape job must be named "slipway".
#
# A tenant can break its own cluster, so an alert about one cluster is critical only if the host is at fault.
groups:
  - name: slipway-host
    rules:
      - alert: SlipwayProviderDown
        expr: up{job="slipway"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The provider on {{ $labels.instance }} does not answer."
          description: Its clusters go on serving, but none is made, changed or watched. Read the provider's log.
      - alert: SlipwayFrontDown
        expr: slipway_front_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The front on {{ $labels.instance }} is down or hangs."
          description: No new connection reaches a cluster of this host. Restart the front.
      - alert: SlipwayFrontCannotPass
        expr: rate(slipway_front_connections_total{outcome="failed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The front on {{ $labels.instance }} fails to pass connections on."
          description: Its log names the clusters.
      - alert: SlipwayKCPUnreachable
        expr: slipway_kcp_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The provider on {{ $labels.instance }} is out of touch with kcp."
          description: Kubeconfigs go on working, and no change applies. /readyz says why.
      - alert: SlipwayVaultUnavailable
        expr: slipway_vault_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the vault server."
          description: Clusters keep their Secrets, and get no new values. Run slipway doctor.
      - alert: SlipwayReconcileErrors
        expr: rate(slipway_reconcile_errors_total[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The provider on {{ $labels.instance }} keeps failing to reconcile."
          description: Its log names the clusters.
      - alert: SlipwayDiskLow
        expr: slipway_disk_free_bytes / slipway_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The state folder of {{ $labels.instance }} has {{ $value | humanizePercentage }} free."
          description: On a full disk, clusters on SQLite take no writes. slipway status shows each datastore's size.
      - alert: SlipwayHostFull
        expr: slipway_clusters{state="HostFull"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters wait for room on {{ $labels.instance }}."
          description: Raise --max-awake, or add a host.
      - alert: SlipwayManyClustersFail
        expr: |
          count by (job, instance) (
            rate(slipway_cluster_request_errors_total[5m]) / rate(slipway_cluster_requests_total[5m]) > 0.1
            and on (instance, id) slipway_cluster_info{state!="Off"}
          ) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters on {{ $labels.instance }} fail over a tenth of their requests."
          description: Look for what they share, such as the host's memory, its disk or PostgreSQL.
      - alert: SlipwaySlowWakes
        expr: histogram_quantile(0.9, rate(slipway_wake_duration_seconds_bucket[30m])) > 30 and increase(slipway_wake_duration_seconds_count[30m]) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the wakes on {{ $labels.instance }} take over {{ $value | humanizeDuration }}."
          description: A request waits for a minute at most. Check the host's load, and --max-boots.
      - alert: SlipwaySlowCreates
        expr: histogram_quantile(0.9, rate(slipway_create_duration_seconds_bucket[30m])) > 60 and increase(slipway_create_duration_seconds_count[30m]) >= 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A tenth of the creates on {{ $labels.instance }} take over {{ $value | humanizeDuration }}."
          description: Check the host's load, --max-boots and --spares.
      - alert: SlipwayRollsFail
        expr: increase(slipway_roll_failures_total[30m]) >= 10
        labels: {severity: warning}
        annotations:
          summary: "Many rolls fail on {{ $labels.instance }}."
          description: Those clusters go on as they were. If a channel has moved, check its version.
      - alert: SlipwayFrontCertificateExpires
        expr: slipway_front_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The front's certificate on {{ $labels.instance }} expires within a week."
          description: Replace the file of --tls-cert-file. The front reads it again by itself.
      - alert: SlipwayAuthorityExpires
        expr: (slipway_authority_expiry_timestamp_seconds or slipway_cluster_certificate_expiry_timestamp_seconds{certificate="authority"}) - time() < 90 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "An authority on {{ $labels.instance }} expires within 90 days."
          description: Slipway renews none. Move the work to a new cluster, or a new host.

  - name: slipway-clusters
    rules:
      - alert: SlipwayClusterUnavailable
        expr: max without (state, version) (slipway_cluster_info{state=~"DataMissing|DatastoreUnavailable|NotAnswering|Unreadable"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} in {{ $labels.workspace }} has lost its data, its database or its keeper."
          description: "Run slipway doctor on {{ $labels.instance }}, and look for {{ $labels.id }}."
      - alert: SlipwayClusterNotReady
        expr: max without (state, version) (slipway_cluster_info{state=~"Failed|Starting|Waking|Stopped|Moving|Fenced"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} in {{ $labels.workspace }} does not come up."
          description: "Its tenant's settings may be why. Read clusters/{{ $labels.id }}/logs/keeper.log on {{ $labels.instance }}."
      - alert: SlipwayClusterOrphaned
        expr: slipway_cluster_info{state="Orphaned"}
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The data of {{ $labels.cluster }} in {{ $labels.workspace }} is kept, and has no Cluster."
          description: "Once nobody needs it, remove what slipway status names on {{ $labels.instance }}."
      - alert: SlipwayClusterNearMemoryLimit
        expr: slipway_cluster_memory_bytes / (slipway_cluster_memory_limit_bytes > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} in {{ $labels.workspace }} is at {{ $value | humanizePercentage }} of its memory limit."
          description: At the limit its k3s is killed and started again. Raise maxMemoryMB in a Policy, or tell its tenant.
      - alert: SlipwayClusterDatastoreLarge
        expr: slipway_cluster_datastore_bytes > 2e9
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The datastore of {{ $labels.cluster }} in {{ $labels.workspace }} takes {{ $value | humanize }}B."
          description: A Policy can bound that.
      - alert: SlipwayClusterCertificateExpires
        expr: slipway_cluster_certificate_expiry_timestamp_seconds{certificate!="authority"} - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.certificate }} certificate of {{ $labels.cluster }} in {{ $labels.workspace }} has not been renewed."
          description: It has less than a week left. See the Cluster's conditions KubeconfigReady and UpToDate.
