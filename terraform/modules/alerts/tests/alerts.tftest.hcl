mock_provider "google" { source = "../../mocks" }
mock_provider "time" {}

variables {
  place         = { project = "acme-data", region = "us-west1", prefix = "acme" }
  service       = "acme-etl-trigger"
  queue_minutes = 30
  emails        = ["data@example.com"]
  channels      = ["projects/acme-data/notificationChannels/7"]
}

run "each_alert_watches_its_metric_and_tells_every_channel" {
  assert {
    condition     = keys(google_monitoring_alert_policy.this) == ["feed-late", "file-failed", "objects-ignored", "queue-late", "snapshot-shrank", "sweep-problems", "sweeps", "task-failed", "undelivered", "unreadable", "values-set-aside"]
    error_message = "An alert is missing."
  }
  assert {
    condition     = length(google_monitoring_alert_policy.new_columns) == 0
    error_message = "A new column is an alert only on request."
  }
  assert {
    condition = alltrue([
      for name, policy in google_monitoring_alert_policy.this :
      strcontains(policy.conditions[0].condition_threshold[0].filter, "/user/acme-${name}\"") && length(policy.notification_channels) == 2
    ])
    error_message = "Each alert must watch its own metric and notify both channels."
  }
  assert {
    condition     = endswith(google_logging_metric.counter["queue-late"].filter, "jsonPayload.oldest_queued_seconds>1800")
    error_message = "The queue's limit must be in seconds."
  }
  assert {
    condition = [
      for name in ["sweep-problems", "unreadable"] :
      google_monitoring_alert_policy.this[name].conditions[0].condition_threshold[0].threshold_value
    ] == [4.5, 0.5]
    error_message = "A problem must last to be an alert. One unreadable object is enough."
  }
}

run "silence_is_an_alert_only_for_the_sweep" {
  assert {
    condition = [
      for name, policy in google_monitoring_alert_policy.this : name
      if policy.conditions[0].condition_threshold[0].evaluation_missing_data == "EVALUATION_MISSING_DATA_ACTIVE"
    ] == ["sweeps"]
    error_message = "A sweep that has stopped writes no data at all."
  }
}
