//! Checks that a controller's PostgreSQL role could do all that the leader does, so that a standby
//! with too few rights fails at its start and not at a takeover.

use anyhow::{Result, ensure};

use super::sql::Connection;
use super::values::values;
use super::{migration, schema};

const MAY_WRITE: &str = "has_table_privilege(oid, 'SELECT') AND has_table_privilege(oid, 'INSERT') \
    AND has_table_privilege(oid, 'UPDATE') AND has_table_privilege(oid, 'DELETE')";
const MAY_MIGRATE: &str = "pg_has_role(relowner, 'USAGE')";

pub(super) fn check(connection: &mut Connection) -> Result<()> {
    let (condition, needed) = match migration::format(connection)? == schema::POSTGRES.len() {
        true => (MAY_WRITE, "SELECT, INSERT, UPDATE and DELETE on"),
        false => (MAY_MIGRATE, "to migrate, and so to own,"),
    };
    let sql = format!(
        "SELECT relname::text FROM pg_class WHERE relname = ANY(string_to_array(?1, ' ')::name[]) \
         AND pg_table_is_visible(oid) AND NOT ({condition}) ORDER BY relname"
    );
    let tables = schema::TABLES.map(|(name, _)| name).join(" ");
    let lacking = connection.rows(&sql, values![tables], |row| row.get::<String>(0))?;
    ensure!(
        lacking.is_empty(),
        "this controller could not lead, since its role needs {needed} these tables: {}",
        lacking.join(", ")
    );
    Ok(())
}
