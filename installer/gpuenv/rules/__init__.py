"""Pure rules. Each is stated once, and planning, the audit, doctor and verify all ask it."""
