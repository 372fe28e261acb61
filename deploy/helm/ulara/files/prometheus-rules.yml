# Rules for the learners, the fusers, the judge and `ulara serve`. Give each of them a job of its
# own whose name begins with "ulara", and list this file under `rule_files`. The chart does both.
# docs/how-to/runbook.md says what to do about each alert. Alerts keep any label `namespace`,
# by which Kubernetes teams route them.
groups:
  - name: ulara-rankers
    rules:
      - alert: UlaraRankerUnwell
        expr: >-
          max by (namespace, stream, ranker, kind)
          (ulara_ranker_incidents{kind!~"near-copy|changed"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Ranker {{ $labels.ranker }} of stream {{ $labels.stream }}: {{ $labels.kind }}"
      - alert: UlaraRankerMissesRequests
        expr: min by (namespace, stream, ranker) (ulara_ranker_answer_rate) < 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Ranker {{ $labels.ranker }} answers under half of stream {{ $labels.stream }}"

  - name: ulara-processes
    rules:
      - alert: UlaraProcessDown
        expr: up{job=~"ulara.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: UlaraWorkersStandStill
        expr: >-
          sum by (namespace, job) (ulara_partitions{state="waiting"}) > 0
          or sum by (namespace, job) (ulara_partitions{state="working"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Partitions of {{ $labels.job }} are not being read. Check Kafka and Redis"
      - alert: UlaraLagging
        expr: max by (namespace, job, partition) (ulara_lag_records) > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is {{ $value }} records behind on {{ $labels.partition }}"
      - alert: UlaraWeightsStale
        expr: ulara_weights_age_seconds > 60
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been out of step with Redis for over a minute"
      - alert: UlaraMetricsUnread
        expr: ulara_metrics_unread > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read its lag or its rankers' health"
      - alert: UlaraWebhookFails
        # A failed post is tried again, so it matters only while none gets through.
        expr: >-
          increase(ulara_webhook_posts_total{outcome="dropped"}[15m]) > 0
          or (increase(ulara_webhook_posts_total{outcome="failed"}[15m]) > 0
          unless ignoring (outcome) increase(ulara_webhook_posts_total{outcome="delivered"}[15m]) > 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Alerts from {{ $labels.instance }} do not reach the webhook"
      - alert: UlaraFitsFail
        expr: increase(ulara_fits_total{outcome="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "New labels do not reach the weights. See the log of {{ $labels.instance }}"
      - alert: UlaraJudgeFails
        expr: >-
          sum by (namespace, job) (increase(ulara_judge_requests_total{outcome="failed"}[1h]))
          > sum by (namespace, job) (increase(ulara_judge_requests_total{outcome="labelled"}[1h]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over half of the calls from {{ $labels.job }} to the judge fail"

  - name: ulara-answers
    rules:
      - alert: UlaraAnswersSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (namespace, job, le) (rate(ulara_fusing_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of complete requests wait more than half a second for a fuser"
      - alert: UlaraRepliesFail
        expr: sum by (namespace, job) (increase(ulara_replies_total{outcome="failed"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Callers get no reply. The log of {{ $labels.job }} names the topic"

  - name: ulara-messages
    rules:
      - alert: UlaraRecordsLost
        expr: >-
          sum by (namespace, job) (increase(ulara_messages_total{outcome="records_lost"}[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Retention deleted records before {{ $labels.job }} read them"
      - alert: UlaraDeadLetters
        expr: >-
          sum by (namespace, job) (increase(ulara_messages_total{outcome="dead_letters"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Unusable records are arriving. `ulara dead-letters list` gives the causes"
      - alert: UlaraJoinsTimeOut
        expr: >-
          sum by (namespace, job) (rate(ulara_messages_total{outcome="joins_timed_out"}[5m]))
          > 0.05 * sum by (namespace, job) (rate(ulara_messages_total{outcome="requests"}[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of requests close without all their lists"
      - alert: UlaraPartsMisplaced
        expr: >-
          sum by (namespace, job) (increase(ulara_messages_total{outcome="misplaced_parts"}[2m])) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "A producer puts parts or feedback on the wrong partition"
      - alert: UlaraMessagesUndelivered
        expr: increase(ulara_messages_total{outcome="undelivered"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests from {{ $labels.instance }} do not reach Kafka, and are not learned"
      - alert: UlaraFeedbackUnmatched
        expr: >-
          sum by (namespace, job) (rate(ulara_messages_total{outcome="unmatched_feedback"}[15m]))
          > 0.25 * sum by (namespace, job) (rate(ulara_messages_total{outcome="feedback"}[15m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over a fifth of feedback finds no request. Send it sooner, or with its lists"
