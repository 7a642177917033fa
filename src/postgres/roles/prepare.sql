DO $$
DECLARE
  request jsonb := current_setting('tollgate.request');
  person text := request ->> 'role';
  wanted text[] := ARRAY(SELECT jsonb_array_elements_text(request -> 'groups'));
  id oid;
  other text;
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('tollgate'), hashtext(person));
  SELECT oid INTO id FROM pg_roles WHERE rolname = person;
  IF id IS NULL THEN
    EXECUTE format('CREATE ROLE %I LOGIN', person);
    EXECUTE format('COMMENT ON ROLE %I IS %L', person, request ->> 'mark');
    -- Only a member can end the role's backends and pass on what it owns.
    EXECUTE format('GRANT %I TO CURRENT_USER', person);
    SELECT oid INTO id FROM pg_roles WHERE rolname = person;
  ELSIF shobj_description(id, 'pg_authid') IS DISTINCT FROM request ->> 'mark' THEN
    RAISE 'the role % exists and is not Tollgate''s; rename it', quote_ident(person);
  END IF;
  EXECUTE format('ALTER ROLE %I PASSWORD %L VALID UNTIL %L',
    person, request ->> 'verifier', to_timestamp((request ->> 'validUntil')::bigint));
  -- A role's own default could make it start as one of its groups.
  EXECUTE format('ALTER ROLE %I RESET role', person);

  FOR other IN SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = id EXCEPT SELECT unnest(wanted) LOOP
    EXECUTE format('REVOKE %I FROM %I', other, person);
    IF EXISTS (SELECT FROM pg_auth_members WHERE member = id AND pg_get_userbyid(roleid) = other) THEN
      RAISE 'someone else has made % a member of %; revoke that, or add it to memberOf', quote_ident(person), quote_ident(other);
    END IF;
  END LOOP;
  FOR other IN SELECT unnest(wanted) EXCEPT SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = id LOOP
    EXECUTE format('GRANT %I TO %I', other, person);
  END LOOP;
END $$;
