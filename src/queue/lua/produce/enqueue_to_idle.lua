-- Goes first in the script that enqueues. A worker is likely to be waiting for a lone job in an
-- empty queue, so that case does not pay for the rest.
-- Includes: client/clock.lua

if #ARGV == 4 then
  local stream, delayed_order, delayed_records, retrying, tracked_backlog = unpack(KEYS)
  local body, _, when, ttl = unpack(ARGV)
  if when == '' and ttl == '' and redis.call('XLEN', stream) == 0
    and redis.call('EXISTS', delayed_order, delayed_records, retrying, tracked_backlog) == 0 then
    -- The error for a missing stream has no fields.
    local info = redis.pcall('XINFO', 'STREAM', stream)
    for i = 1, #info, 2 do
      if info[i] == 'last-generated-id' then
        local millis, serial = string.match(info[i + 1], '^(%d+)%-(%d+)$')
        local _, now = read_clock()
        return { redis.call('XADD', stream, string.format('%d-%d', math.max(millis, now), serial + 1), 'job', body) }
      end
    end
  end
end
