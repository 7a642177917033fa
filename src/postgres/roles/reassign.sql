DO $$
DECLARE
  request jsonb := current_setting('tollgate.request');
  person text := request ->> 'role';
BEGIN
  -- It locks each object, which could deadlock with the person's other connections.
  IF NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = person AND datname = current_database()) THEN
    EXECUTE format('REASSIGN OWNED BY %I TO %I', person, request -> 'groups' ->> 0);
  END IF;
END $$;
