//! Finds values that are in use by their keys, without keeping them alive.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Its values hold whatever holds this map. Their type is erased because rustc cannot
/// cache a proof of `Send` for a cyclic type, which would triple the time to compile the crate.
#[derive(Default)]
pub struct WeakMap(Mutex<HashMap<String, Weak<dyn Any + Send + Sync>>>);

impl WeakMap {
    pub fn contains(&self, key: &str) -> bool {
        self.0.lock().contains_key(key)
    }

    pub fn get<T: Any + Send + Sync>(&self, key: &str) -> Option<Arc<T>> {
        let value = self.0.lock().get(key)?.upgrade()?;
        value.downcast().ok()
    }

    pub fn insert<T: Any + Send + Sync>(&self, key: String, value: &Arc<T>) {
        self.0.lock().insert(key, Arc::<T>::downgrade(value));
    }

    pub fn get_or_insert<T: Any + Send + Sync>(
        &self,
        key: String,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut values = self.0.lock();
        let known = values.get(&key).and_then(Weak::upgrade);
        known.and_then(|value| value.downcast().ok()).unwrap_or_else(|| {
            let value = Arc::new(make());
            values.insert(key, Arc::<T>::downgrade(&value));
            value
        })
    }

    /// Leaves a newer value under the same key alone.
    pub fn remove<T>(&self, key: &str, value: &Arc<T>) {
        let mut values = self.0.lock();
        let is_same = |known: &Weak<_>| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(value));
        if values.get(key).is_some_and(is_same) {
            values.remove(key);
        }
    }

    pub fn remove_if_dropped(&self, key: &str) {
        let mut values = self.0.lock();
        if values.get(key).is_some_and(|value| value.strong_count() == 0) {
            values.remove(key);
        }
    }
}
