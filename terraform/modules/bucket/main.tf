# A private bucket, and who may do what in it. Of a bucket that exists already, only the grants.

resource "google_storage_bucket" "this" {
  count = var.existing == null ? 1 : 0

  project                     = var.place.project
  location                    = upper(var.place.region)
  name                        = "${var.place.prefix}-${var.suffix}"
  labels                      = var.place.labels
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  force_destroy               = !var.deletion_protection

  versioning {
    enabled = var.versioned
  }

  dynamic "encryption" {
    for_each = var.place.kms_key[*]
    content {
      default_kms_key_name = encryption.value
    }
  }

  soft_delete_policy {
    retention_duration_seconds = var.soft_delete_days * 24 * 60 * 60
  }

  lifecycle_rule {
    action { type = "AbortIncompleteMultipartUpload" }
    condition { age = 7 }
  }

  # Old generations get cheaper and stay readable.
  dynamic "lifecycle_rule" {
    for_each = var.versioned ? [30] : []
    content {
      action {
        type          = "SetStorageClass"
        storage_class = "NEARLINE"
      }
      condition {
        days_since_noncurrent_time = lifecycle_rule.value
        matches_storage_class      = ["STANDARD"]
      }
    }
  }

  dynamic "lifecycle_rule" {
    for_each = var.delete_after_days == null ? [] : [var.delete_after_days]
    content {
      action { type = "Delete" }
      condition { age = lifecycle_rule.value }
    }
  }

  dynamic "lifecycle_rule" {
    for_each = var.delete_old_generations_after_days[*]
    content {
      action { type = "Delete" }
      condition {
        days_since_noncurrent_time = lifecycle_rule.value
        with_state                 = "ARCHIVED"
      }
    }
  }

  dynamic "lifecycle_rule" {
    for_each = var.temporary_folder[*]
    content {
      action { type = "Delete" }
      condition {
        age            = 7
        matches_prefix = [lifecycle_rule.value]
      }
    }
  }
}

moved {
  from = google_storage_bucket.this
  to   = google_storage_bucket.this[0]
}

locals {
  name = var.existing == null ? google_storage_bucket.this[0].name : var.existing
  grants = flatten([
    for grant in var.grants : [for member in grant.members : merge(grant, { member = member })]
  ])
}

resource "google_storage_bucket_iam_member" "this" {
  for_each = { for grant in local.grants : join(" ", concat([grant.role, grant.member], grant.folders)) => grant... }

  bucket = local.name
  role   = each.value[0].role
  member = each.value[0].member

  dynamic "condition" {
    for_each = length(each.value[0].folders) == 0 ? [] : [each.value[0].folders]
    content {
      title = substr("Only ${join(" and ", condition.value)}", 0, 100)
      expression = join(" || ", [
        for folder in condition.value :
        "resource.name.startsWith(\"projects/_/buckets/${local.name}/objects/${folder}\")"
      ])
    }
  }
}

output "name" {
  description = "The bucket's name, once its grants are in place."
  value       = local.name
  depends_on  = [google_storage_bucket_iam_member.this]
}
