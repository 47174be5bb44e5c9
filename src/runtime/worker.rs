//! One lasting thread for work that is too long for the threads which answer reviews.
//!
//! tokio's pool would spread that work over many threads, and glibc keeps for each of them all the memory that
//! its largest job has needed.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{OnceLock, mpsc},
};

use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first job, and takes one at a time.
pub struct Worker(OnceLock<Option<mpsc::Sender<Job>>>);

impl Worker {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// `None` if the job has panicked, or no thread could be started.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (done, result) = oneshot::channel();
        let job = move || {
            // The caller may have hung up while the job waited for its turn.
            if !done.is_closed() {
                _ = done.send(job());
            }
        };
        self.0.get_or_init(start).as_ref()?.send(Box::new(job)).ok()?;
        result.await.ok()
    }
}

fn start() -> Option<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let work = move || {
        for job in jobs {
            _ = catch_unwind(AssertUnwindSafe(job));
        }
    };
    std::thread::Builder::new().spawn(work).ok()?;
    Some(sender)
}

#[tokio::test]
async fn every_job_runs_on_one_thread_which_outlives_a_panic() {
    let (worker, thread) = (Worker::new(), || std::thread::current().id());
    let first = worker.run(thread).await.unwrap();
    assert_eq!(worker.run(|| panic!("on purpose")).await, None::<()>);
    assert_eq!(worker.run(thread).await, Some(first));
    assert_ne!(first, thread());
}
