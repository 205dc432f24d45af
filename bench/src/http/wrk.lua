-- Sends the requests of the file in its argument in turn. They are ready-made, so that each costs
-- one table look-up, and there is no response(), so that wrk keeps no headers or bodies.
local requests, count, last = {}, 0, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for request in file:read("*a"):gmatch(".-\r\n\r\n") do
    count = count + 1
    requests[count] = request
  end
  file:close()
end

function request()
  last = last % count + 1
  return requests[last]
end

function done(summary)
  local errors = summary.errors
  print(string.format('{"responses":%d,"micros":%d,"refused":%d,"broken":%d}',
    summary.requests, summary.duration, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
