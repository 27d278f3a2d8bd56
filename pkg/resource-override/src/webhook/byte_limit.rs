//! A tower middleware that bounds the bytes of all request bodies that are read at one time.
//!
//! tower's `ConcurrencyLimit` counts requests, but one review can be a thousand times as large as
//! another. A request that has to wait leaves its body unread in the socket.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::HttpBody;
use axum::extract::Request;
use tokio::sync::Semaphore;
use tower::{Service, ServiceExt};

/// Twice what an API server takes as an object, and a little more: a resize's review holds two.
pub(super) const LARGEST_BODY: u32 = 7 << 20;
const LARGEST_ORDINARY_BODY: u32 = 128 << 10;
/// For ordinary bodies, and as much again for larger ones.
const BYTES_IN_FLIGHT: usize = 16 << 20;

/// Large bodies have a queue of their own, so that no ordinary review waits behind them.
#[derive(Clone)]
pub(super) struct ByteLimit<S> {
    inner: S,
    ordinary: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl<S> ByteLimit<S> {
    pub(super) fn new(inner: S) -> Self {
        let budget = || Arc::new(Semaphore::new(BYTES_IN_FLIGHT));
        Self { inner, ordinary: budget(), large: budget() }
    }
}

impl<S> Service<Request> for ByteLimit<S>
where
    S: Service<Request, Future: Send> + Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    /// Always ready, since only the request tells how much room it needs.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let declared = request.body().size_hint().upper().and_then(|it| u32::try_from(it).ok());
        let bytes = declared.map_or(LARGEST_BODY, |bytes| bytes.min(LARGEST_BODY));
        let budget = if bytes <= LARGEST_ORDINARY_BODY { &self.ordinary } else { &self.large };
        let (budget, inner) = (Arc::clone(budget), self.inner.clone());
        Box::pin(async move {
            // Only a closed semaphore fails, and nothing closes these.
            let _room = budget.acquire_many(bytes).await;
            inner.oneshot(request).await
        })
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::task::Waker;

    use super::*;

    #[test]
    fn large_bodies_take_turns_and_hold_up_no_ordinary_one() {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let mut limit = ByteLimit::new(tower::service_fn(|_: Request| {
            STARTED.fetch_add(1, Ordering::Relaxed);
            std::future::pending::<Result<(), Infallible>>()
        }));
        let mut send = |bytes: usize| limit.call(Request::new(vec![0_u8; bytes].into()));
        let started = |calls: &mut Vec<Pin<Box<dyn Future<Output = _> + Send>>>| {
            for call in calls {
                assert!(call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
            }
            STARTED.load(Ordering::Relaxed)
        };

        let mut calls: Vec<_> = (0..5).map(|_| send(6_500_000)).collect();
        assert_eq!(started(&mut calls), 2);
        calls.extend((0..100).map(|_| send(20_000)));
        assert_eq!(started(&mut calls), 102);
        drop(calls.remove(0));
        assert_eq!(started(&mut calls), 103);
    }
}
