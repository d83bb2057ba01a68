# The two things that call the service: Eventarc for each landed file, and Cloud Scheduler for the sweep.

resource "google_service_account" "invoker" {
  project      = var.place.project
  account_id   = "sa-${var.place.prefix}-invoker"
  display_name = "Lakedrop events and sweeps (${var.place.prefix})"
}

resource "google_project_iam_member" "event_receiver" {
  project = var.place.project
  role    = "roles/eventarc.eventReceiver"
  member  = "serviceAccount:${local.invoker}"
}

# Reading this also creates the agent, which a new project lacks.
data "google_storage_project_service_account" "this" {
  project = var.place.project
}

resource "google_project_iam_member" "storage_agent" {
  project = var.place.project
  role    = "roles/pubsub.publisher"
  member  = data.google_storage_project_service_account.this.member
}

# Eventarc checks both grants when the trigger is made, and they take a while to arrive.
resource "time_sleep" "grants" {
  create_duration = "120s"
  depends_on      = [google_project_iam_member.event_receiver, google_project_iam_member.storage_agent]
}

# No retry_policy: its only use is to turn retries off.
resource "google_eventarc_trigger" "this" {
  project         = var.place.project
  location        = coalesce(var.raw_bucket_location, var.place.region)
  name            = google_cloud_run_v2_service.this.name
  labels          = var.place.labels
  service_account = local.invoker

  dynamic "matching_criteria" {
    for_each = { type = "google.cloud.storage.object.v1.finalized", bucket = var.raw_bucket }
    content {
      attribute = matching_criteria.key
      value     = matching_criteria.value
    }
  }

  destination {
    cloud_run_service {
      service = google_cloud_run_v2_service.this.name
      region  = var.place.region
      path    = "/"
    }
  }

  depends_on = [time_sleep.grants, google_cloud_run_v2_service_iam_member.this]
}

# No retries: the next sweep is a minute away.
resource "google_cloud_scheduler_job" "sweep" {
  project          = var.place.project
  region           = var.place.region
  name             = "${var.place.prefix}-etl-sweep"
  schedule         = "* * * * *"
  attempt_deadline = "300s"

  http_target {
    http_method = "POST"
    uri         = "${google_cloud_run_v2_service.this.uri}/sweep"
    oidc_token {
      service_account_email = local.invoker
      audience              = google_cloud_run_v2_service.this.uri
    }
  }

  depends_on = [google_cloud_run_v2_service_iam_member.this]
}

# Eventarc makes its subscription with a 10 s deadline that Terraform cannot set, so `lakedrop deploy` raises it.
# No ready-made role allows that without also allowing to read and publish every message in the project.
resource "google_project_iam_custom_role" "ack_deadline" {
  project     = var.place.project
  role_id     = "${replace(var.place.prefix, "-", "_")}_ack_deadline"
  title       = "Lakedrop: raise the ack deadline"
  permissions = ["eventarc.triggers.get", "pubsub.subscriptions.get", "pubsub.subscriptions.update"]
}

resource "google_project_iam_member" "ack_deadline" {
  for_each = toset(var.deployers)

  project = var.place.project
  role    = "projects/${var.place.project}/roles/${google_project_iam_custom_role.ack_deadline.role_id}"
  member  = each.key
}

# Whoever updates a push subscription must be able to act as the account that signs its calls.
resource "google_service_account_iam_member" "invoker_users" {
  for_each = toset(var.deployers)

  service_account_id = "projects/${var.place.project}/serviceAccounts/${local.invoker}"
  role               = "roles/iam.serviceAccountUser"
  member             = each.key
}
