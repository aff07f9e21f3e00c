# Alerts on outcomes. A cluster's are grouped by cluster, so that a move between replicas does not restart them.
groups:
  - name: cloudseed-clusters
    rules:
      - record: cloudseed:cluster_suspended
        expr: max by (cluster_namespace, cluster_name) (cloudseed_cluster_info{mode="Suspended"})
      - alert: CloudseedNodeUninitialized
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_oldest_uninitialized_node_age_seconds) > 300
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A Node of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is not being initialised."
          runbook_url: docs/runbook.md#cloudseednodeuninitialized
      - alert: CloudseedServicePending
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_oldest_pending_service_age_seconds) > 600
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A Service of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is getting no address."
          runbook_url: docs/runbook.md#cloudseedservicepending
      - alert: CloudseedServiceStuckDeleting
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_oldest_deleting_service_age_seconds) > 900
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A Service of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} cannot finish its deletion."
          runbook_url: docs/runbook.md#cloudseedservicestuckdeleting
      - alert: CloudseedEmptyPool
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_findings{reason="UnAvailableLoadBalancer"}) > 0
          and on (cluster_namespace, cluster_name) cloudseed_cluster_info{mode="Active"}
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A load balancer of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} has no backend."
          runbook_url: docs/runbook.md#cloudseedemptypool
      - alert: CloudseedClusterWithoutOwner
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_state{reason="NoReplica"})
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica serves {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}."
          runbook_url: docs/runbook.md#cloudseedclusterwithoutowner
      - alert: CloudseedSecondWriter
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_findings{reason=~"SecondWriter|LeaseHeldByAnother"}) > 0
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Another cloud controller is at work in {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}."
          runbook_url: docs/runbook.md#cloudseedsecondwriter
      - alert: CloudseedCredentialsRefused
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_state{reason=~"CredentialsRefused|ClusterUnauthorized|ClusterForbidden"})
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The cloud or the API server refuses the credentials of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }}."
          runbook_url: docs/runbook.md#cloudseedcredentialsrefused
      - alert: CloudseedCredentialsExpiring
        expr: >-
          min by (cluster_namespace, cluster_name) (
            cloudseed_cluster_credential_expiry_timestamp_seconds - time()
            < clamp_max(cloudseed_cluster_credential_lifetime_seconds / 20, 14 * 86400)
          )
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kubeconfig of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is about to expire."
          runbook_url: docs/runbook.md#cloudseedcredentialsexpiring
      - alert: CloudseedClusterNotReady
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_ready) == 0
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is not Ready."
          runbook_url: docs/runbook.md#cloudseedclusternotready
      - alert: CloudseedBudgetLow
        expr: >-
          min by (cluster_namespace, cluster_name) (cloudseed_cluster_cloud_budget_remaining_ratio) < 0.35
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cloud request budget of {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} is nearly spent."
          runbook_url: docs/runbook.md#cloudseedbudgetlow
      - alert: CloudseedApprovalWaiting
        expr: >-
          max by (cluster_namespace, cluster_name) (cloudseed_cluster_held_actions) > 0
          and on (cluster_namespace, cluster_name) cloudseed_cluster_info{mode="Active"}
          unless on (cluster_namespace, cluster_name) cloudseed:cluster_suspended
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Actions in {{ $labels.cluster_namespace }}/{{ $labels.cluster_name }} wait for approval."
          runbook_url: docs/runbook.md#cloudseedapprovalwaiting
  - name: cloudseed-fleet
    rules:
      - alert: CloudseedDown
        expr: absent(cloudseed_replica_ready == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of cloudseed is ready and being scraped."
          runbook_url: docs/runbook.md#cloudseeddown
      - alert: CloudseedRolloutStalled
        expr: max by (policy, kubernetes) (cloudseed_rollout_stalled or cloudseed_rollout_phase{phase="AwaitingApproval"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The rollout for {{ $labels.kubernetes }} under policy {{ $labels.policy }} cannot go on by itself."
          runbook_url: docs/runbook.md#cloudseedrolloutstalled
      - alert: CloudseedRolloutRolledBack
        expr: max by (policy, kubernetes) (cloudseed_rollout_phase{phase="RolledBack"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout for {{ $labels.kubernetes }} under policy {{ $labels.policy }} was rolled back."
          runbook_url: docs/runbook.md#cloudseedrolloutrolledback
