//! Locking without a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poison, so that one thread's panic does not spread to the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
