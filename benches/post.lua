-- Makes wrk post a file, and print its rate and its failures.
function init(arguments)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = io.open(arguments[1]):read("*a")
end

function done(summary)
  local errors = summary.errors
  print("result", summary.requests / summary.duration * 1e6, errors.status + errors.read)
end
