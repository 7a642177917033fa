DO $$
DECLARE
  wanted text;
BEGIN
  IF pg_is_in_recovery() THEN
    RAISE 'the database is a read replica, which cannot make roles; remove memberOf, and use a login that only reads';
  END IF;
  IF NOT (SELECT (rolcreaterole AND rolinherit) OR rolsuper FROM pg_roles WHERE rolname = current_user) THEN
    RAISE 'memberOf needs a login that can make roles; run ALTER ROLE % CREATEROLE INHERIT', quote_ident(current_user);
  END IF;
  FOR wanted IN SELECT jsonb_array_elements_text(current_setting('tollgate.request')::jsonb -> 'groups') LOOP
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = wanted) THEN
      RAISE 'the database has no role %; create it, or correct memberOf', quote_ident(wanted);
    ELSIF NOT (pg_has_role(wanted, 'MEMBER WITH ADMIN OPTION') AND pg_has_role(wanted, 'USAGE')) THEN
      RAISE 'the login must be a member of % that can add others; run GRANT % TO % WITH ADMIN OPTION',
        quote_ident(wanted), quote_ident(wanted), quote_ident(current_user);
    END IF;
  END LOOP;
END $$;
