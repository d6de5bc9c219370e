use std::cell::Cell;
use std::rc::Rc;

use actix_web::error::{ErrorBadGateway, ErrorServiceUnavailable};
use actix_web::{App, test, web};

use crate::promises::enter;

/// Neither the closure, its future, its value nor actix-web's error is `Send`.
#[tokio::test]
async fn a_handler_retries_a_call_that_cannot_leave_its_thread() {
    let (registry, _scope) = enter("p", "retry = { max_retries = 2, base_delay = '1ms' }");
    let (policy, attempts) = (registry.policy("p"), Rc::new(Cell::new(0)));
    let handler = move || {
        let (policy, attempts) = (policy.clone(), attempts.clone());
        async move {
            let call = policy.execute_local(async |_| {
                attempts.set(attempts.get() + 1);
                tokio::task::yield_now().await;
                if attempts.get() < 5 { Err(ErrorBadGateway("down")) } else { Ok(attempts.clone()) }
            });
            call.await.map(|attempts| attempts.get().to_string()).map_err(ErrorServiceUnavailable)
        }
    };
    let app = test::init_service(App::new().route("/", web::get().to(handler))).await;
    let request = || test::TestRequest::get().to_request();
    assert_eq!(test::call_service(&app, request()).await.status(), 503);
    assert_eq!(test::call_and_read_body(&app, request()).await, "5");
}
