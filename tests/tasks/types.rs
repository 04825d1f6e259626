//! `?` works with whatever errors the caller has.

use std::{cell::Cell, io};

use tower::BoxError;
use tower_bounded::{Group, Pool, Reason, Rejection, WhenFull, testing};

use crate::support::{FOR_EVER, Work, ms, sleeper};

#[derive(Debug, PartialEq)]
enum Own {
    Refused(Reason),
}

impl From<Rejection> for Own {
    fn from(rejection: Rejection) -> Self {
        Self::Refused(rejection.reason())
    }
}

async fn too_late<E: From<Rejection> + Send + 'static>() -> Result<Vec<()>, E> {
    let mut group = Group::new("g", 1).deadline(ms(1));
    let _ = group.spawn(sleeper().work(FOR_EVER, Ok(()))).await;
    group.wait().await
}

#[test]
fn a_deadline_arrives_in_the_tasks_own_error_type() {
    testing::run(async {
        assert_eq!(too_late().await, Err(Own::Refused(Reason::Deadline)));
        assert_eq!(too_late::<io::Error>().await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(too_late::<anyhow::Error>().await.unwrap_err().is::<Rejection>());
        assert!(too_late::<BoxError>().await.unwrap_err().is::<Rejection>());
    });
}

/// The same lines, in a spawned function that returns `$error`.
macro_rules! propagates_into {
    ($error:ty) => {{
        async fn run() -> Result<Vec<u8>, $error> {
            let mut group = Group::new("pages", 8);
            for text in ["1", "2"] {
                if group.spawn(async move { text.parse::<u8>() }).await.is_break() {
                    break;
                }
            }
            let mut numbers: Vec<u8> = group.wait().await?;

            let mut group = Group::new("all", 8).collecting();
            group.try_spawn(async { Ok::<_, $error>(3) })?;
            numbers.extend(group.wait().await.into_result()?);

            let not_sync = Cell::new(4);
            let pool = Pool::new("p", 1, WhenFull::Wait);
            numbers.push(pool.submit(async move { not_sync.get() }).await?.await?);
            Ok(numbers)
        }
        assert_eq!(tokio::spawn(run()).await.unwrap().unwrap(), [1, 2, 3, 4]);
    }};
}

#[tokio::test]
async fn every_error_converts_into_box_error_and_anyhow() {
    propagates_into!(BoxError);
    propagates_into!(anyhow::Error);
}
