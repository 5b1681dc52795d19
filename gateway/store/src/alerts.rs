//! The `alerts` table: the budget thresholds that have been announced.

use std::collections::HashMap;

use anyhow::Result;

use crate::driver::values;
use crate::store::Store;

impl Store {
    /// For each threshold that has been announced, when that budget's window ends.
    pub async fn announced(&self) -> Result<HashMap<String, i64>> {
        let rows = self.report(|db| db.select("SELECT key, resets_ms FROM alerts", values![]));
        Ok(rows.await?.into_iter().collect())
    }

    pub async fn note_announced(&self, key: String, resets_ms: i64) -> Result<()> {
        let upsert =
            "INSERT INTO alerts VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET resets_ms = ?2";
        self.write(move |db| db.execute(upsert, values![key, resets_ms]).map(drop)).await
    }
}
