//! Reads a task from the store.

use usher_pipeline::{Error, Owner, Services, bounded, unreadable};
use usher_policies::Identity;

use crate::Task;

/// Whose tasks a sender's are.
pub fn owner(identity: &Identity) -> String {
    Owner::from(identity).tasks_key()
}

pub fn missing() -> Error {
    Error::NotFound("there is no such task, or it has expired".to_owned())
}

pub async fn find(services: &Services, id: &str) -> Result<Option<Task>, Error> {
    let record = bounded(services.store.task(id.to_owned())).await?;
    record.map(|json| Task::read(&json).ok_or_else(|| unreadable("task", id))).transpose()
}

pub async fn load(services: &Services, id: &str) -> Result<Task, Error> {
    find(services, id).await?.ok_or_else(missing)
}
