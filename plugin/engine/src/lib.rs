//! What every tool needs. Knows no database.
