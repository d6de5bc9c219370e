struct AppError;

async fn call(policy: tower_policy::Policy) {
    _ = policy.execute(|_| async { Err::<(), _>(AppError) }).await;
}

fn main() {}
