//! Lists the calls of a selection a page at a time, so that any number of them takes the same memory.

use anyhow::Result;
use usher_store::Store;
use usher_store::driver::first_id_at;

use super::dimension::passes;
use super::{Dimension, Selection};
use crate::attempts::{CallFilter, CorrectedAttempt, calls};
use crate::sums::DAY_MS;

const ROWS_READ_AT_ONCE: usize = 1000;

/// Newest first.
pub struct CallPages {
    selection: Selection,
    /// A request's id, or an attempt's.
    id: Option<String>,
    before: Option<String>,
    is_finished: bool,
}

impl CallPages {
    /// `before` is an earlier listing's [`cursor`](Self::cursor).
    pub fn new(selection: Selection, id: Option<String>, before: Option<String>) -> Self {
        Self { selection, id, before, is_finished: false }
    }

    /// Where a later listing goes on, unless this has reached the end.
    pub fn cursor(&self) -> Option<&str> {
        self.before.as_deref().filter(|_| !self.is_finished)
    }

    /// Up to `most` calls, or `None` at the end. The work is bounded, so a page may be empty.
    pub async fn next(
        &mut self,
        store: &Store,
        most: usize,
    ) -> Result<Option<Vec<CorrectedAttempt>>> {
        if self.is_finished || most == 0 {
            return Ok(None);
        }
        let Selection { window, filters, .. } = &self.selection;
        let agent = filters.iter().find(|(by, _)| *by == Dimension::Agent);
        // An id has its request's time, which is within a day of any of its calls'.
        let end = first_id_at(window.end.as_millisecond() + DAY_MS);
        let filter = CallFilter {
            id: self.id.clone(),
            agent: agent.map(|(_, name)| name.clone()),
            window: *window,
            after_id: first_id_at(window.start.as_millisecond() - DAY_MS),
            before_id: self.before.clone().into_iter().chain([end]).min(),
            limit: ROWS_READ_AT_ONCE,
        };
        let mut read = store.report(move |db| calls(db, &filter)).await?.into_iter();
        let is_last = read.len() < ROWS_READ_AT_ONCE;
        let mut page = Vec::new();
        while page.len() < most
            && let Some(call) = read.next()
        {
            self.before = Some(call.record.id.clone());
            page.extend(passes(&call.record, filters).then_some(call));
        }
        self.is_finished = is_last && !read.any(|call| passes(&call.record, filters));
        Ok(Some(page))
    }
}
