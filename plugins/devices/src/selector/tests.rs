use serde_json::json;

use super::*;

fn ask(expression: &str) -> Answer {
    let device = json!({
        "name": "gpu-0",
        "attributes": {
            "model": {"string": "a100"},
            "driverVersion": {"version": "1.2.3-rc.1+build"},
            "pci.example.com/numa": {"int": 1},
            "healthy": {"bool": true},
        },
        "capacity": {"memory": {"value": "1.5Gi"}},
    });
    let slice = json!({"spec": {"driver": "gpu.example.com", "devices": [device]}});
    let slice: Slice = serde_json::from_str(&slice.to_string()).unwrap();
    let expression = expression
        .replace("ATTR", "device.attributes['gpu.example.com']")
        .replace("MEMORY", "device.capacity['gpu.example.com'].memory");
    let (selectors, expression) = (Selectors::default(), expression.into());
    let [first, again] =
        [(); 2].map(|()| selectors.matches(&expression, &slice.spec.devices[0].traits, &Budget::new(1)));
    assert_eq!((&first, selectors.results.get()), (&again, 1));
    first
}

#[test]
fn selectors_see_what_the_api_promises() {
    for expression in [
        "device.driver == 'gpu.example.com' && !device.allowMultipleAllocations",
        "ATTR.model.upperAscii().matches('^A1') && ATTR.healthy",
        "device.attributes['pci.example.com'].numa in [0, 1]",
        "!has(device.attributes['other.example.com'].model) && size(device.capacity['other']) == 0",
        "!('other' in device.attributes) && device.attributes.exists(d, d.startsWith('pci'))",
        "cel.bind(gpu, ATTR, gpu.?color.orValue('none') == 'none')",
        "MEMORY == quantity('1536Mi') && MEMORY.compareTo(quantity('2Gi')) < 0",
        "MEMORY.add(quantity('512Mi')).sub(1).asInteger() == 2147483647",
        "quantity('-100m').sign() == -1 && !quantity('100m').isInteger() && !isQuantity('1GB')",
        "quantity('1500m').asApproximateFloat() == 1.5 && MEMORY.isGreaterThan(quantity('1G'))",
        "ATTR.driverVersion.isLessThan(semver('1.2.3')) && ATTR.driverVersion == semver('1.2.3-rc.1')",
        "ATTR.driverVersion.minor() == 2 && !isSemver('v1.2') && semver('v01.2', true) == semver('1.2.0')",
    ] {
        assert_eq!(ask(expression), Ok(true), "{expression}");
        assert_eq!(ask(&format!("!({expression})")), Ok(false), "{expression}");
    }
}

#[test]
fn the_longest_chains_do_not_overflow_the_stack() {
    assert_eq!(ask(&format!("{}{}.size() > 0", "[".repeat(90), "]".repeat(90))), Ok(true));
    assert_eq!(ask(&format!("optional.none(){}.orValue(true)", ".or(optional.none())".repeat(40))), Ok(true));
    assert_eq!(ask(&format!("{}1 == 51", "1+".repeat(50))), Ok(true));
    for chain in [format!("{}1", "1+".repeat(5000)), format!("device{}", ".a".repeat(5000))] {
        assert!(ask(&chain).is_err());
    }
}

#[test]
fn a_faulty_selector_gives_its_cause_and_no_answer() {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    let endless = (0..8).fold("true".to_owned(), |inner, n| format!("{ten}.all(x{n}, {inner})"));
    let nested = format!("{}true{}", "(".repeat(2000), ")".repeat(2000));
    for (expression, cause) in [
        ("ATTR.color == 'red'", "color"),
        ("ATTR.model", "not a bool"),
        ("url('a') == 1", "not an absolute URL"),
        ("undeclared(1) == 1", "undeclared"),
        ("'a'.matches('(')", "not a valid regular expression"),
        ("[].min() == 1", "empty"),
        ("[1, 2][0.5] == 1", "not a valid index"),
        ("'a'.replace(1, 2) == ''", "no matching overload for 'replace'"),
        ("quantity('lots').sign() == 1", "lots"),
        ("1 +", "ERROR"),
        (&endless, "cost limit"),
        (&nested, "ERROR"),
    ] {
        let error = ask(expression).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn kubernetes_libraries_are_available() {
    for expression in [
        "[1, 2, 2].isSorted() && !['b', 'a'].isSorted() && [3, 1, 2].min() == 1 && ['a', 'c', 'b'].max() == 'c'",
        "[1, 2].sum() == 3 && [0.5, 0.25].sum() == 0.75 && [].sum() == 0",
        "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(3) == -1",
        "[1, 2].includes(2) && ATTR.model.includes('a100') && !ATTR.model.includes('a')",
        "ATTR.model.find('[0-9]+') == '100' && ATTR.model.find('x') == '' && matches('a', '^a$')",
        "'1 22 3'.findAll('[0-9]+') == ['1', '22', '3'] && '1 2'.findAll('[0-9]', 1) == ['1']",
        "'ab'.findAll('x*') == ['', '', '']",
        r"!'٣'.matches(r'\d') && 'é'.matches(r'^\pL$') && 'a.b'.matches(r'\Qa.b\E') && !'axb'.matches(r'\Qa.b')",
        r"'[&'.matches('^[[&&]+$') && ']'.matches('[]a]') && 'a-1'.matches(r'(?i)^[[:upper:]][\W\d]{2}\b')",
        "cel.bind(u, url('HTTPS://me@[::1]:443/a b?k=1&k=x+y#f'), u.getScheme() == 'https' \
         && u.getHost() == '[::1]:443' && u.getHostname() == '::1' && u.getPort() == '443' \
         && u.getEscapedPath() == '/a%20b' && u.getQuery() == {'k': ['1', 'x y']})",
        "isURL('/path') && !isURL('../path') && !isURL('https://a:b:c/') && url('https://a').getPort() == ''",
        "!format.dns1123Label().validate('a-1').hasValue() && format.dns1035Label().validate('1a').hasValue()",
        "!format.dns1123LabelPrefix().validate('a-').hasValue() && format.labelValue().validate('a-').hasValue()",
        "!format.qualifiedName().validate('a.b/C_d').hasValue() && !format.named('unknown').hasValue()",
        "!format.named('uuid').value().validate('123e4567-e89b-12d3-a456-426614174000').hasValue()",
        "!format.datetime().validate('2030-01-01T00:00:00Z').hasValue() && format.date().validate('2030-02-30').hasValue()",
        "!format.byte().validate('aGk=').hasValue() && format.byte().validate('aGk').hasValue()",
        "timestamp('2030-01-01T01:00:00Z') - timestamp('2030-01-01T00:00:00Z') == duration('1h')",
        "quantity('1n').isLessThan(quantity('2n')) && quantity('1500u').add(quantity('500u')) == quantity('2m')",
        "sets.contains([1, 2], [2]) && optional.of(1).optMap(x, x + 1).value() == 2 && type(ip('::1')) == net.IP",
        "'a,b'.split(',').sortBy(x, x).join('-').replace('-', '') == 'ab' && '%d'.format([1]) == '1'",
        "[1, 2].transformMap(i, x, x > 1, x) == {1: 2} && [1, 2].exists_one(x, x == 2)",
        "device.attributes == device.attributes",
        "ATTR.?model.orValue(ATTR.color) == 'a100' && ATTR.?color.or(ATTR.?model).or(optional.of(ATTR.color)).value() == 'a100'",
        "ATTR.?color.orValue(ATTR.?size.orValue('none')) == 'none'",
        "[1, 2].first().value() == 1 && [1, 2].last().value() == 2 && ![].first().hasValue()",
        "optional.unwrap([optional.of(1), optional.none()]) == [1] && [optional.of(2)].unwrapOpt() == [2]",
        r"'a{b}'.matches('^a{b}$') && 'a{,2}'.matches('^a{,2}$') && 'aa'.matches('^a{1,}$') && 'é'.matches(r'^\p{L}{1}$')",
    ] {
        assert_eq!(ask(expression), Ok(true), "{expression}");
    }
}

/// Binds `x` to `seed`, rebinds it to `step` `count` times, and then evaluates `result`.
fn grow_value(seed: &str, step: &str, count: usize, result: &str) -> String {
    let steps = format!("cel.bind(x, {step}, ").repeat(count);
    format!("cel.bind(x, {seed}, {steps}{result}{})", ")".repeat(count))
}

#[test]
fn every_kind_of_growth_reaches_the_cost_limit() {
    let doublings = [
        ("[1]", "x + x"),
        ("'a'", "x + x"),
        ("b'a'", "x + x"),
        ("[1]", "[x, x]"),
        ("[1]", "[x, x].flatten()"),
        ("{}", "{1: x, 2: x}"),
        ("[1]", "[1, 2].map(i, x)"),
        ("[1]", "[1, 2].transformMap(i, j, x)"),
        ("[1]", "optional.of([x, x])"),
        ("'aa'", "x.replace('a', x)"),
        ("'aa'", "x.split('').join(x)"),
        ("'a'", "'%s%s'.format([x, x])"),
        ("'\"'", "strings.quote(x)"),
        ("'a'", "[x, x].sum()"),
    ];
    let doublings = doublings.map(|(seed, step)| grow_value(seed, step, 40, "x == x"));
    let with_long_text = [
        "x.split('').size() > 0",
        "x.indexOf(x.substring(200000) + 'b') > 0",
        "'a'.matches(x)",
        "x.matches('(a?){100}b')",
        "x.substring(500000).findAll('.*b|a').size() > 0",
        "cel.bind(v, semver('1.0.0-' + x.substring(400000)), lists.range(100).all(i, v == v))",
        "url('/?' + x).getQuery().size() > 0",
    ];
    let with_long_text = with_long_text.map(|result| grow_value("'a'", "x + x", 19, result));
    let errors = ["missing"; 500].join(" || ");
    let others = [
        "[lists.range(200000), lists.range(200000), lists.range(200000)].size() > 0",
        "lists.range(20000).distinct().size() > 0",
        "sets.equivalent(lists.range(20000), lists.range(20000))",
        "cel.bind(x, lists.range(20000), x.all(i, i in x))",
        "cel.bind(x, optional.of({'a': {'b': lists.range(9000)}}), lists.range(9000).all(i, x.a.c != 1))",
        "'%s'.format([lists.range(20000).map(i, 1e308)]) != ''",
        "'a'.matches('((a{100}){100}){100}')",
        r"lists.range(100).all(i, 'a'.matches(r'(?i)[\x00-\x{10ffff}]|' + string(i)))",
        &format!("{}{}1{} == []", "[".repeat(90), "-1,".repeat(3000), "]".repeat(90)),
        &format!("lists.range(20000).all(i, {errors} || true)"),
    ];
    for expression in doublings.iter().chain(&with_long_text).map(String::as_str).chain(others) {
        // An ordinary error would be absorbed.
        let error = ask(&format!("{expression} || true")).expect_err(expression);
        assert!(error.contains("cost limit"), "{expression}: {error}");
    }
}

#[test]
fn expensive_selectors_that_the_api_server_admits_are_within_the_limit() {
    let thirty_two = "lists.range(32)";
    for expression in [
        format!("{thirty_two}.all(a, {thirty_two}.all(b, {thirty_two}.all(c, a + b + c >= 0)))"),
        "lists.range(20000).map(i, i * 2).filter(i, i > 0).size() == 19999".into(),
        "cel.bind(x, lists.range(5000), x.all(i, x[i] < x.size()))".into(),
        format!("ATTR.model in [{}'a100']", "'0000:00:00.0', ".repeat(600)),
        format!("ATTR.model.matches('^({}a100)$')", "0000:00:00.0|".repeat(700)),
        r"ATTR.model.matches(r'^\w{1,1000}$')".into(),
        grow_value("'a'", "x + x", 20, "x.size() == 1048576"),
    ] {
        assert_eq!(ask(&expression), Ok(true), "{expression}");
    }
}

#[test]
fn one_attempt_evaluates_an_expensive_selector_for_few_of_many_devices() {
    let devices = (0..3000).map(|index| json!({"name": "gpu", "attributes": {"index": {"int": index}}}));
    let slice = json!({"spec": {"driver": "gpu.example.com", "devices": Vec::from_iter(devices)}});
    let slice: Slice = serde_json::from_str(&slice.to_string()).unwrap();
    let over_limit = Interruption::CostLimitExceeded("the cost limit of 2000000 is exceeded".into());
    // Each case has the count of evaluations after one attempt and after two.
    for (expression, expected_counts, expected_interruption) in [
        ("device.driver.matches('^gpu') && device.driver.size() > 0", [3000, 3000], None),
        (r"device.driver.matches(r'(?i)gpu\s*[.]e[x]\S*')", [3000, 3000], None),
        ("device.driver.matches('(?i)^.*(h100|h200|b200|gb200|example).*$')", [3000, 3000], None),
        ("lists.range(100000).size() > 0", [3, 6], Some(Interruption::BudgetExhausted)),
        ("lists.range(200000).all(i, i >= 0)", [1, 1], Some(over_limit)),
    ] {
        let selectors = Selectors::default();
        for expected_count in expected_counts {
            let budget = Budget::new(slice.spec.devices.len());
            for device in &slice.spec.devices {
                _ = selectors.matches(&expression.into(), &device.traits, &budget);
            }
            assert_eq!(selectors.results.get(), expected_count, "{expression}");
            assert_eq!(budget.interruption(), expected_interruption.as_ref(), "{expression}");
        }
    }
}

#[test]
fn programs_of_long_expressions_are_dropped_and_their_results_kept() {
    let slice = json!({"spec": {"driver": "gpu.example.com", "devices": [{"name": "gpu"}]}});
    let slice: Slice = serde_json::from_str(&slice.to_string()).unwrap();
    let selectors = Selectors::default();
    for index in (0..20).chain(0..20) {
        let expression = format!("'{}' != '{index}'", "a".repeat(10_000)).into();
        assert_eq!(selectors.matches(&expression, &slice.spec.devices[0].traits, &Budget::new(1)), Ok(true));
    }
    let program_count = selectors.known.borrow().values().filter(|known| known.program.is_some()).count();
    assert_eq!((program_count, selectors.results.get()), (6, 20));
}
