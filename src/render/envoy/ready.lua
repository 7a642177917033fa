-- Holds readiness back until each name has had an answer or a failure. Envoy itself waits only for its files.
local has_tried_all = false

function envoy_on_request(handle)
  if has_tried_all or handle:headers():get(":path") ~= "/ready" then
    return
  end
  local path = "/stats?filter=dns_query_(failure%7Csuccess)$"
  local request = { [":method"] = "GET", [":authority"] = "envoy", [":path"] = path }
  local headers, stats = handle:httpCall("envoy_admin", request, "", 3000)
  -- The statistics are sorted, so the two of one name follow each other.
  has_tried_all = headers[":status"] == "200" and not (stats or ""):find("failure: 0\n[^\n]*success: 0\n")
  if not has_tried_all then
    handle:respond({ [":status"] = "503" }, "WAITING_FOR_DNS\n")
  end
end
