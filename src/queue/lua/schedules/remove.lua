-- Reply: 1 if there was such a schedule

local name = next_arguments(1)
redis.call('HDEL', schedule_errors, name)
return remove_from(schedules, name)
