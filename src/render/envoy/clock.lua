-- Fails a Session's health check once the Unix time in its path has come.
function envoy_on_request(handle)
  local deadline = tonumber(handle:headers():get(":path"):sub(2)) or 0
  handle:respond({ [":status"] = os.time() < deadline and "200" or "410" })
end
