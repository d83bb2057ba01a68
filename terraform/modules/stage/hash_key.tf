# The key of `hash = true` columns. Under another key, no new hash would match one that is in a table already.

resource "google_secret_manager_secret" "hash_key" {
  project             = local.project
  secret_id           = "${var.prefix}-hash-key"
  labels              = local.labels
  deletion_protection = var.deletion_protection

  replication {
    user_managed {
      replicas {
        location = var.region

        dynamic "customer_managed_encryption" {
          for_each = local.place.kms_key[*]
          content {
            kms_key_name = customer_managed_encryption.value
          }
        }
      }
    }
  }
}

# Written once, since its version never changes, and never kept in Terraform's state.
resource "google_secret_manager_secret_version" "hash_key" {
  secret                 = google_secret_manager_secret.hash_key.id
  secret_data_wo         = sensitive(replace("${uuid()}${uuid()}", "-", ""))
  secret_data_wo_version = 1
  deletion_policy        = "ABANDON"
}

resource "google_secret_manager_secret_iam_member" "hash_key" {
  project   = local.project
  secret_id = google_secret_manager_secret.hash_key.secret_id
  role      = "roles/secretmanager.secretAccessor"
  member    = local.spark
}

locals {
  # Another version of the stage's own secret needs no second grant.
  own_hash_key     = "projects/${var.project}/secrets/${var.prefix}-hash-key/"
  foreign_hash_key = !startswith(coalesce(var.hash_key_secret, local.own_hash_key), local.own_hash_key)
}

resource "google_secret_manager_secret_iam_member" "foreign_hash_key" {
  count = local.foreign_hash_key ? 1 : 0

  project   = split("/", var.hash_key_secret)[1]
  secret_id = split("/", var.hash_key_secret)[3]
  role      = "roles/secretmanager.secretAccessor"
  member    = local.spark
}

variable "erasers" {
  description = "Which of the operators may read the hash key, as `lakedrop erase` does. With it they can test guesses of any hashed value."
  type        = list(string)
  default     = []
  validation {
    condition     = alltrue([for member in var.erasers : can(regex(local.principal, member))])
    error_message = "Each of erasers must be a principal such as group:privacy@example.com, and none may be public."
  }
}

resource "google_secret_manager_secret_iam_member" "erasers" {
  for_each = toset(var.erasers)

  project   = local.foreign_hash_key ? split("/", var.hash_key_secret)[1] : local.project
  secret_id = local.foreign_hash_key ? split("/", var.hash_key_secret)[3] : google_secret_manager_secret.hash_key.secret_id
  role      = "roles/secretmanager.secretAccessor"
  member    = each.key
}
