//! `?` works with whatever errors the caller has.

use std::{
    cell::Cell,
    future::{Ready, pending, ready},
    io,
};

use tower::BoxError;
use tower_bounded::{
    Group, Overflow, Pool, Queue, Reason, Rejection, WhenFull, channel,
    channel::SendError,
    task::{JobError, Refused},
    testing,
};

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

/// What `?` makes of a refused job, a refused value, an abandoned job and a panic.
async fn converted<E>() -> [E; 4]
where
    E: From<Refused<Ready<()>>> + From<SendError<u8>> + From<JobError>,
{
    let pool = Pool::new("p", 1, Queue::fifo(1));
    let broken = pool.try_submit(async { std::panic::resume_unwind(Box::new("a secret")) });
    let panicked: Result<(), _> = broken.unwrap().await;
    let [_running, queued] = [(); 2].map(|()| pool.try_submit(pending::<()>()).unwrap());
    let refused = pool.try_submit(ready(())).unwrap_err();
    drop(pool);
    let (sender, _) = channel("c", 1, Overflow::Wait);
    let unsent = sender.try_send(1).map(drop);
    let abandoned = queued.await.unwrap_err();
    [refused.into(), unsent.unwrap_err().into(), abandoned.into(), panicked.unwrap_err().into()]
}

#[tokio::test]
async fn every_error_converts_into_an_io_error() {
    let is_rejection = |error: io::Error| error.get_ref().unwrap().is::<Rejection>();
    assert_eq!(converted().await.map(is_rejection), [true, true, true, false]);
}

#[cfg(all(feature = "axum", feature = "tonic"))]
#[tokio::test]
async fn every_error_is_an_answer_in_a_handler_and_hides_a_panics_message() {
    use axum::response::{ErrorResponse, IntoResponse};
    use tonic::Code::{Internal, Unavailable};

    let statuses = converted::<tonic::Status>().await;
    assert!(!statuses[3].message().contains("secret"));
    assert_eq!(statuses.map(|it| it.code()), [Unavailable, Unavailable, Unavailable, Internal]);

    let responses = converted().await.map(|it: ErrorResponse| Err::<(), _>(it).into_response());
    assert_eq!(responses.each_ref().map(|it| it.status().as_u16()), [503, 503, 503, 500]);
    let [.., panicked] = responses;
    assert_eq!(axum::body::to_bytes(panicked.into_body(), 99).await.unwrap(), "the job panicked");
}
