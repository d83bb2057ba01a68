# The Cloud Run service that takes events in and sends batches out.

locals {
  # Spelled out so that they are known while planning, which `for_each` requires of its keys.
  email   = "${google_service_account.trigger.account_id}@${var.place.project}.iam.gserviceaccount.com"
  invoker = "${google_service_account.invoker.account_id}@${var.place.project}.iam.gserviceaccount.com"

  # A request beyond the server's threads would queue unseen behind one that waits for a slot.
  concurrency = 16
}

resource "google_service_account" "trigger" {
  project      = var.place.project
  account_id   = "sa-${var.place.prefix}-trigger"
  display_name = "Lakedrop trigger (${var.place.prefix})"
}

resource "google_project_iam_member" "dataproc" {
  project = var.place.project
  role    = "roles/dataproc.editor"
  member  = "serviceAccount:${local.email}"
}

resource "google_cloud_run_v2_service" "this" {
  project  = var.place.project
  location = var.place.region
  name     = "${var.place.prefix}-etl-trigger"
  labels   = var.place.labels
  ingress  = "INGRESS_TRAFFIC_INTERNAL_ONLY"
  # It holds no data.
  deletion_protection = false

  # The limit in the template is per revision, and two revisions run during a deploy.
  scaling {
    max_instance_count = var.max_instances
  }

  template {
    service_account                  = local.email
    encryption_key                   = var.place.kms_key
    timeout                          = "300s"
    max_instance_request_concurrency = local.concurrency

    scaling {
      max_instance_count = var.max_instances
    }

    dynamic "vpc_access" {
      for_each = var.egress_subnets
      content {
        egress = "ALL_TRAFFIC"
        network_interfaces {
          subnetwork = vpc_access.value
        }
      }
    }

    containers {
      image = var.first_image

      dynamic "env" {
        for_each = merge(var.environment, { THREADS = local.concurrency })
        content {
          name  = env.key
          value = env.value
        }
      }

      resources {
        limits            = { cpu = "1", memory = "1Gi" }
        cpu_idle          = true
        startup_cpu_boost = true
      }

      startup_probe {
        # A way through a subnet can take minutes to open, so there the probe has the service call Cloud Storage.
        period_seconds    = 2
        timeout_seconds   = 2
        failure_threshold = 120
        http_get {
          path = "/health"

          dynamic "http_headers" {
            for_each = var.egress_subnets
            content {
              name  = "Lakedrop-Probe"
              value = "network"
            }
          }
        }
      }
    }
  }

  traffic {
    type    = "TRAFFIC_TARGET_ALLOCATION_TYPE_LATEST"
    percent = 100
  }

  # `lakedrop deploy` owns the image.
  lifecycle {
    ignore_changes = [template[0].containers[0].image]
  }
}

resource "google_cloud_run_v2_service_iam_member" "this" {
  for_each = merge(
    { "roles/run.invoker" = { role = "roles/run.invoker", member = "serviceAccount:${local.invoker}" } },
    { for member in toset(var.deployers) : "deployer ${member}" => { role = "roles/run.developer", member = member } },
    { for member in toset(var.viewers) : "viewer ${member}" => { role = "roles/run.viewer", member = member } },
  )

  project  = var.place.project
  location = var.place.region
  name     = google_cloud_run_v2_service.this.name
  role     = each.value.role
  member   = each.value.member
}

resource "google_service_account_iam_member" "deployers" {
  for_each = toset(var.deployers)

  service_account_id = "projects/${var.place.project}/serviceAccounts/${local.email}"
  role               = "roles/iam.serviceAccountUser"
  member             = each.key
}

output "member" {
  description = "The trigger's identity, as IAM spells it."
  value       = "serviceAccount:${local.email}"
}

output "service" {
  description = "The Cloud Run service's name."
  value       = google_cloud_run_v2_service.this.name
}
