//! The `settings` table: named values that every process of a store must agree on.

use anyhow::Result;

use crate::driver::{Db, values};
use crate::store::Store;

impl Store {
    /// A setting's value. If it has none, it takes the `proposed` one.
    pub async fn setting(
        &self,
        name: &'static str,
        proposed: Option<String>,
    ) -> Result<Option<String>> {
        match proposed {
            Some(value) => self.write(move |db| setting_or_insert(db, name, Some(&value))).await,
            None => self.lookup(move |db| setting_or_insert(db, name, None)).await,
        }
    }

    pub async fn remove_setting(&self, name: &'static str) -> Result<()> {
        let delete = "DELETE FROM settings WHERE name = ?";
        self.write(move |db| db.execute(delete, values![name]).map(drop)).await
    }
}

/// A setting's value. If it has none, it takes the `proposed` one.
pub fn setting_or_insert(db: Db<'_>, name: &str, proposed: Option<&str>) -> Result<Option<String>> {
    let insert = "INSERT INTO settings VALUES (?, ?) ON CONFLICT DO NOTHING";
    db.execute_each(insert, proposed.map(|value| values![name, value]))?;
    Ok(db.column("SELECT value FROM settings WHERE name = ?", values![name])?.pop())
}

/// Replaces any value that the setting has.
pub fn put_setting(db: Db<'_>, name: &str, value: &str) -> Result<()> {
    let upsert = "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
    db.execute(upsert, values![name, value]).map(drop)
}
