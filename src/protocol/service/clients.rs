//! A service of its own for each endpoint.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::errors::BoxError;
use crate::options::Endpoint;
use crate::util::time::Moment;

/// A service that no call has used for this long is dropped, and with it its connections.
const UNUSED: Duration = Duration::from_secs(120);

/// Gives a clone of the endpoint's service.
pub type Clients<S> = Arc<dyn Fn(&Endpoint) -> Result<S, BoxError> + Send + Sync>;

struct Made<S> {
    /// Each endpoint's service, with the time of its last use.
    services: HashMap<Endpoint, (S, Moment), foldhash::fast::RandomState>,
    sweep_at: Moment,
}

impl<S: Clone> Made<S> {
    fn get(&mut self, endpoint: &Endpoint, now: Moment) -> Option<S> {
        if self.sweep_at <= now {
            self.sweep_at = now + UNUSED;
            self.services.retain(|known, (_, used)| known == endpoint || now < *used + UNUSED);
        }
        let (service, used) = self.services.get_mut(endpoint)?;
        *used = now;
        Some(service.clone())
    }
}

/// Wraps `make` so that each endpoint's service is made once and reused.
pub fn kept<S: Clone + Send + 'static>(
    make: impl Fn(Endpoint) -> Result<S, BoxError> + Send + Sync + 'static,
) -> Clients<S> {
    let made = Mutex::new(Made { services: HashMap::default(), sweep_at: Moment::default() });
    Arc::new(move |endpoint| {
        let now = Moment::now();
        if let Some(service) = made.lock().get(endpoint, now) {
            return Ok(service);
        }
        // `make` may be slow, so it runs outside the lock. If two calls race, the first is kept.
        let service = make(endpoint.clone())?;
        Ok(made.lock().services.entry(endpoint.clone()).or_insert((service, now)).0.clone())
    })
}
