//! A task or a handler that holds a stream is `Send`, whatever lifetimes its types have in them.

use futures::{StreamExt, TryStreamExt, stream};
use tower::{BoxError, ServiceBuilder};
use tower_bounded::{CeilingLayer, FanOutLayer, Group, Limiter, WhenFull};

async fn double(n: usize) -> Result<usize, BoxError> {
    Ok(2 * n)
}

#[tokio::test]
async fn a_task_can_hold_a_groups_stream_of_boxed_errors() {
    let task = tokio::spawn(async {
        let numbers = Vec::from([1, 2]);
        let first = Group::new("first", 2).stream(stream::iter(&numbers).map(|n| double(*n)));
        let mut second = Group::new("second", 2).try_stream(first.map_ok(double));
        let four = second.try_next().await?;
        let _checkpoint = second.stop().await;
        Ok::<_, BoxError>(four)
    });
    assert_eq!(task.await.unwrap().unwrap(), Some(4));
}

#[tokio::test]
async fn a_task_can_hold_a_fan_outs_stream_over_layers_and_references() {
    let task = tokio::spawn(async {
        let words = ["a", "bc"].map(String::from);
        let service = ServiceBuilder::new()
            .layer(FanOutLayer::new("words", 2))
            .layer(CeilingLayer::new(&Limiter::new("db", 2, WhenFull::Wait)))
            .service_fn(|word: &str| double(word.len()));
        let mut lengths = service.stream(stream::iter(&words).map(|word| word.as_str()));
        let two = lengths.try_next().await?;
        let _checkpoint = lengths.stop().await;
        Ok::<_, BoxError>(two)
    });
    assert_eq!(task.await.unwrap().unwrap(), Some(2));
}
