-- KEYS and ARGV: those of the preludes
-- Reply: 1 if the group existed

local existed = group_in(stream) ~= nil
redis.call('HDEL', retrying, group_name)
if existed then
  redis.call('XGROUP', 'DESTROY', stream, group_name)
end
redis.call('UNLINK', retry_stream, backoff.order, backoff.records, dead.order, dead.records)
return existed and 1 or 0
