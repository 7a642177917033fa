mod children;
mod session;
mod status;
