# The Cloud Run service that loads small files with no Spark, and its identity.

resource "google_service_account" "this" {
  project      = var.place.project
  account_id   = "sa-${var.place.prefix}-express"
  display_name = "Lakedrop express lane (${var.place.prefix})"
}

locals {
  # Spelled out so that it is known while planning, which `for_each` requires of its keys.
  email = "${google_service_account.this.account_id}@${var.place.project}.iam.gserviceaccount.com"
}

resource "google_project_iam_member" "bigquery_jobs" {
  project = var.place.project
  role    = "roles/bigquery.jobUser"
  member  = "serviceAccount:${local.email}"
}

resource "google_bigquery_dataset_iam_member" "writer" {
  project    = var.place.project
  dataset_id = var.dataset
  role       = "roles/bigquery.dataEditor"
  member     = "serviceAccount:${local.email}"
}

resource "google_cloud_run_v2_service" "this" {
  project  = var.place.project
  location = var.place.region
  name     = "${var.place.prefix}-etl-express"
  labels   = var.place.labels
  # A call from another Cloud Run service is internal only if it goes through a VPC. IAM is checked either way.
  ingress = length(var.egress_subnets) > 0 ? "INGRESS_TRAFFIC_INTERNAL_ONLY" : "INGRESS_TRAFFIC_ALL"
  # It holds no data.
  deletion_protection = false

  # The limit in the template is per revision, and two revisions run during a deploy.
  scaling {
    max_instance_count = var.max_instances
  }

  template {
    service_account = local.email
    encryption_key  = var.place.kms_key
    # The first generation is gVisor, which does not hold mapped memory to the limit that the service sets itself.
    execution_environment = "EXECUTION_ENVIRONMENT_GEN2"
    # The trigger waits no longer.
    timeout = "120s"
    # So a plan has the instance's memory to itself, and one that runs out of it takes no other along.
    max_instance_request_concurrency = 1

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

      # The settings come with each plan.
      env {
        name  = "PROJECT_ID"
        value = var.place.project
      }

      resources {
        limits            = { cpu = "1", memory = "2Gi" }
        cpu_idle          = true
        startup_cpu_boost = true
      }

      startup_probe {
        # A way through a subnet can take minutes to open, so there the probe has the service call Cloud Storage.
        period_seconds    = 1
        timeout_seconds   = 1
        failure_threshold = 240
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

# A binding, not a member: each apply takes the role away from anyone else who was given it here.
resource "google_cloud_run_v2_service_iam_binding" "caller" {
  project  = var.place.project
  location = var.place.region
  name     = google_cloud_run_v2_service.this.name
  role     = "roles/run.invoker"
  members  = [var.caller]
}

resource "google_cloud_run_v2_service_iam_member" "this" {
  for_each = merge(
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
  description = "The service's identity, as IAM spells it."
  value       = "serviceAccount:${local.email}"
}

output "url" {
  description = "Where the trigger calls it."
  value       = google_cloud_run_v2_service.this.uri
}
