//! Clusters that tests borrow, one test at a time, because starting one costs more than most tests do.

use std::ops::Deref;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Sandbox;

/// Up to a fixed number of sandboxes of one kind. Another is started only while all are lent out.
pub struct Pool {
    idle: Mutex<Vec<Sandbox>>,
    turns: Semaphore,
}

/// The sole use of a sandbox, which on drop goes back to its pool or is stopped.
pub struct Loan {
    sandbox: Sandbox,
    pool: &'static Pool,
    _turn: SemaphorePermit<'static>,
}

impl Pool {
    pub const fn new(limit: usize) -> Self {
        Self { idle: Mutex::new(Vec::new()), turns: Semaphore::const_new(limit) }
    }

    /// Waits for a turn. The sandbox is as its last borrower left it, or else comes from `start`.
    pub async fn borrow(&'static self, start: impl AsyncFnOnce() -> Result<Sandbox>) -> Result<Loan> {
        let turn = self.turns.acquire().await?;
        let idle = self.idle.lock().pop();
        let sandbox = match idle {
            Some(sandbox) => sandbox,
            None => start().await?,
        };
        Ok(Loan { sandbox, pool: self, _turn: turn })
    }
}

impl Deref for Loan {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // A test that panicked may have left the cluster in any state.
        if std::thread::panicking() {
            return;
        }
        // An idle control plane still uses CPU, so one is enough unless other tests may be waiting.
        let mut idle = self.pool.idle.lock();
        if idle.is_empty() || self.pool.turns.available_permits() == 0 {
            idle.push(self.sandbox.clone());
        }
    }
}
