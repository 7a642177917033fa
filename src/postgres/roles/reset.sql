DO $$
DECLARE
  request jsonb := current_setting('tollgate.request');
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('tollgate'), hashtext(request ->> 'role'));
  EXECUTE format('ALTER ROLE %I PASSWORD %L', request ->> 'role', request ->> 'verifier');
END $$;
