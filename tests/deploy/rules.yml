# promtool test rules tests/deploy/rules.yml
#
# Each test has a job that is well, or just short of the rule, and one that is ill. It expects that
# one alert fires after 40 minutes, only for the ill job, and with its namespace.
rule_files: [../../deploy/helm/ulara/files/prometheus-rules.yml]
tests:
  - input_series:
      - { series: 'ulara_ranker_incidents{namespace="n",job="ulara-ill",stream="s",ranker="ill",kind="degraded"}', values: 1x40 }
      - { series: 'ulara_ranker_incidents{job="ulara-well",stream="s",ranker="well",kind="changed"}', values: 1x40 }
      - { series: 'ulara_ranker_incidents{namespace="n",job="ulara-ill",stream="s",ranker="ill",kind="changed"}', values: 1x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraRankerUnwell",namespace="n",ranker="ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_ranker_answer_rate{job="ulara-well",stream="s",ranker="well"}', values: 0.6x40 }
      - { series: 'ulara_ranker_answer_rate{namespace="n",job="ulara-ill",stream="s",ranker="ill"}', values: 0.4x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraRankerMissesRequests",namespace="n",ranker="ill"}', value: 1 }]
  - input_series:
      - { series: 'up{job="ulara-well"}', values: 1x38 0x1 }
      - { series: 'up{namespace="n",job="ulara-ill"}', values: 0x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraProcessDown",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_partitions{job="ulara-well",state="waiting"}', values: 0x40 }
      - { series: 'ulara_partitions{namespace="n",job="ulara-ill",state="waiting"}', values: 1x40 }
      - { series: 'ulara_partitions{job="ulara-well",state="working"}', values: 2x40 }
      - { series: 'ulara_partitions{namespace="n",job="ulara-ill",state="working"}', values: 1x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraWorkersStandStill",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_lag_records{job="ulara-well",partition="0"}', values: 9000x40 }
      - { series: 'ulara_lag_records{namespace="n",job="ulara-ill",partition="0"}', values: 11000x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraLagging",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_weights_age_seconds{job="ulara-well"}', values: 50x40 }
      - { series: 'ulara_weights_age_seconds{namespace="n",job="ulara-ill"}', values: 70x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraWeightsStale",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_metrics_unread{job="ulara-well"}', values: 0x37 1x2 }
      - { series: 'ulara_metrics_unread{namespace="n",job="ulara-ill"}', values: 1x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraMetricsUnread",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_webhook_posts_total{job="ulara-well",outcome="failed"}', values: 0+1x40 }
      - { series: 'ulara_webhook_posts_total{namespace="n",job="ulara-ill",outcome="failed"}', values: 0+1x40 }
      - { series: 'ulara_webhook_posts_total{job="ulara-well",outcome="delivered"}', values: 0+1x40 }
      - { series: 'ulara_webhook_posts_total{namespace="n",job="ulara-ill",outcome="delivered"}', values: 7x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraWebhookFails",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_fits_total{job="ulara-well",outcome="failed"}', values: 3x40 }
      - { series: 'ulara_fits_total{namespace="n",job="ulara-ill",outcome="failed"}', values: 0x35 1x4 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraFitsFail",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_judge_requests_total{job="ulara-well",outcome="failed"}', values: 0+1x40 }
      - { series: 'ulara_judge_requests_total{namespace="n",job="ulara-ill",outcome="failed"}', values: 0+3x40 }
      - { series: 'ulara_judge_requests_total{job="ulara-well",outcome="labelled"}', values: 0+2x40 }
      - { series: 'ulara_judge_requests_total{namespace="n",job="ulara-ill",outcome="labelled"}', values: 0+2x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraJudgeFails",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_fusing_seconds_bucket{job="ulara-well",le="0.5"}', values: 0+995x40 }
      - { series: 'ulara_fusing_seconds_bucket{namespace="n",job="ulara-ill",le="0.5"}', values: 0+980x40 }
      - { series: 'ulara_fusing_seconds_bucket{job="ulara-well",le="1.0"}', values: 0+1000x40 }
      - { series: 'ulara_fusing_seconds_bucket{namespace="n",job="ulara-ill",le="1.0"}', values: 0+1000x40 }
      - { series: 'ulara_fusing_seconds_bucket{job="ulara-well",le="+Inf"}', values: 0+1000x40 }
      - { series: 'ulara_fusing_seconds_bucket{namespace="n",job="ulara-ill",le="+Inf"}', values: 0+1000x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraAnswersSlow",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_replies_total{job="ulara-well",outcome="failed"}', values: 0x36 1x3 }
      - { series: 'ulara_replies_total{namespace="n",job="ulara-ill",outcome="failed"}', values: 0+1x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraRepliesFail",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_messages_total{job="ulara-well",outcome="records_lost"}', values: 9x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="records_lost"}', values: 0x35 9x4 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraRecordsLost",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_messages_total{job="ulara-well",outcome="dead_letters"}', values: 9x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="dead_letters"}', values: 0x35 1x4 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraDeadLetters",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_messages_total{job="ulara-well",outcome="joins_timed_out"}', values: 0+4x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="joins_timed_out"}', values: 0+6x40 }
      - { series: 'ulara_messages_total{job="ulara-well",outcome="requests"}', values: 0+100x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="requests"}', values: 0+100x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraJoinsTimeOut",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_messages_total{job="ulara-well",outcome="misplaced_parts"}', values: 0x36 50x3 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="misplaced_parts"}', values: 0+1x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraPartsMisplaced",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_messages_total{job="ulara-well",outcome="undelivered"}', values: 9x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="undelivered"}', values: 0x35 1x4 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraMessagesUndelivered",namespace="n",job="ulara-ill"}', value: 1 }]
  - input_series:
      - { series: 'ulara_messages_total{job="ulara-well",outcome="unmatched_feedback"}', values: 0+2x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="unmatched_feedback"}', values: 0+2x40 }
      - { series: 'ulara_messages_total{job="ulara-well",outcome="feedback"}', values: 0+10x40 }
      - { series: 'ulara_messages_total{namespace="n",job="ulara-ill",outcome="feedback"}', values: 0x40 }
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname, namespace, job, ranker) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="UlaraFeedbackUnmatched",namespace="n",job="ulara-ill"}', value: 1 }]
